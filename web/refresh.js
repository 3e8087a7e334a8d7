// Lets any part have the server polled now, rather than within a second.

let onRefresh = () => {};

export const refresh = () => onRefresh();

// Ends after that long, or at a refresh since it was called.
export const pause = (ms) =>
  new Promise((resolve) => {
    onRefresh = resolve;
    setTimeout(resolve, ms);
  });

// Makes a function that fetches something of the program that it is given, and shows it or the
// error. One request is out at a time, and an answer about another program is dropped.
export function follow(get, show) {
  let wanted = null;
  let isOut = false;
  return async (name) => {
    wanted = name;
    if (isOut) return;
    isOut = true;
    for (let asked = null; wanted !== null && asked !== wanted; ) {
      asked = wanted;
      const [answer, error] = await get(asked).then((got) => [got], (failure) => [null, failure]);
      if (asked === wanted) queueMicrotask(() => show(answer, error));
    }
    isOut = false;
  };
}
