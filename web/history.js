// Turns the server's running totals into samples of the recent past.

export const SPAN_SECONDS = 60;
const SHORTEST_SECONDS = 0.5; // over less, one call would look like a burst

// Interpolates within a bucket, as Prometheus does. The last bucket has no upper bound.
export function quantile(share, counts, bounds) {
  let rank = share * counts.reduce((sum, each) => sum + each, 0);
  if (!(rank > 0)) return NaN;
  for (const [index, upper] of bounds.entries()) {
    const lower = bounds[index - 1] ?? 0;
    if (rank <= counts[index]) return lower + ((upper - lower) * rank) / counts[index];
    rank -= counts[index];
  }
  return bounds.at(-1);
}

function sampleBetween(before, now, seconds, bounds) {
  // A total starts again with a new worker, or a program that is loaded anew.
  const growth = (total) => (total(now) >= total(before) ? total(now) - total(before) : NaN);
  const buckets = now.requests.latency_buckets.map((_, index) =>
    growth((program) => program.requests.latency_buckets[index]),
  );
  const steps = growth((program) => program.steps);
  const calls = growth(({ requests }) => requests.succeeded);
  return {
    calls: calls / seconds,
    errors: growth(({ failures }) => failures.total) / seconds,
    runs: now.runs_by_itself ? growth((program) => program.runs) / seconds : NaN,
    cpu: growth((program) => program.cpu_seconds) / seconds,
    median: quantile(0.5, buckets, bounds),
    tail: quantile(0.99, buckets, bounds),
    queue: growth(({ requests }) => requests.queue_seconds) / calls,
    compute: growth(({ requests }) => requests.compute_seconds) / calls,
    batch: steps > 0 ? growth((program) => program.stepped_rows) / steps : NaN,
  };
}

export class History {
  #tracks = new Map();
  #server = null;

  // Times are the server's, so a slow reply does not distort a rate.
  add({ server, programs }) {
    const time = server.uptime_seconds;
    if (server.pid !== this.#server?.pid || time < this.#server.uptime_seconds) this.#tracks.clear();
    const extend = (program) => {
      const track = this.#tracks.get(program.name);
      if (!track) return { program, time, samples: [] };
      const seconds = time - track.time;
      if (seconds < SHORTEST_SECONDS) return track;
      const sample = sampleBetween(track.program, program, seconds, server.latency_bounds);
      const recent = track.samples.filter((each) => each.time >= time - SPAN_SECONDS);
      return { program, time, samples: [...recent, { time, ...sample }] };
    };
    this.#tracks = new Map(programs.map((program) => [program.name, extend(program)]));
    this.#server = server;
  }

  samplesOf(name) {
    return this.#tracks.get(name).samples;
  }
}
