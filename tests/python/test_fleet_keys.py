"""`rota keys`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import command


def listed(directory):
    return dict(line.split() for line in (directory / "allowed").read_text().splitlines())


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def keys(tmp_path):
    output = command("keys", tmp_path / "keys", "ada", "bo")
    assert "ada.key: made" in output and "Copy to each machine" in output
    return tmp_path / "keys"


def test_secrets_are_private_and_listed(keys):
    assert keys.stat().st_mode & 0o777 == 0o700
    assert sorted(contents(keys)) == ["ada.key", "allowed", "bo.key"]
    assert (keys / "ada.key").stat().st_mode & 0o777 == 0o600
    secrets = [(keys / f"{name}.key").read_text().strip() for name in listed(keys)]
    assert [len(key) for key in {*secrets, *listed(keys).values()}] == [40] * 4


def test_no_key_is_ever_replaced(keys):
    before = contents(keys)
    assert command("keys", keys, "ada", "bo").count("nothing changed") == 2
    assert contents(keys) == before
    (keys / "allowed").unlink()
    assert command("keys", keys, "ada", "bo").count("now listed") == 2
    assert contents(keys) == before
    (keys / "ada.key").unlink()
    assert "already listed" in command("keys", keys, "ada")
    assert contents(keys) == {name: before[name] for name in ("allowed", "bo.key")}


def test_an_edited_list_is_kept_as_it_is(keys):
    ada = listed(keys)["ada"]
    text = f"\ufeff# ours\r\n\r\ncy 0#{'0' * 38} # new\r\nada {ada}\r\n  ada\t{ada}".encode()
    (keys / "allowed").write_bytes(text)
    assert "nothing changed" in command("keys", keys, "ada", "di")
    added = (keys / "allowed").read_bytes().removeprefix(text)
    assert (added[:5], len(added), added[-2:]) == (b"\r\ndi ", 47, b"\r\n")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("cy", "expected a name"),
        ("cy short", "expected a name"),
        ("cy " + "~" * 40, "expected a name"),
        ("cy " + "0" * 40 + " more", "expected a name"),
        ("c/y " + "0" * 40, '"c/y" cannot be a name'),
        ("ada " + "0" * 40, "ada has another key on line 1"),
        ("cy {bo}", "cy has the same key as bo on line 2"),
    ],
)
def test_a_damaged_list_is_refused_by_line(keys, line, words):
    line = line.format(**listed(keys))
    with (keys / "allowed").open("a") as file:
        file.write(line)
    before = contents(keys)
    assert f"line 3: {words}" in command("keys", keys, "di", status=1)
    assert contents(keys) == before


def test_secrets_that_disagree_with_the_list_are_refused(keys):
    (keys / "ada.key").replace(keys / "bo.key")
    assert "not the public key of bo.key" in command("keys", keys, "bo", status=1)
    (keys / "bo.key").replace(keys / "cy.key")
    assert "copy of the key of ada" in command("keys", keys, "cy", status=1)


def test_names_are_checked_before_anything_is_made(tmp_path):
    assert "cannot be a name" in command("keys", tmp_path / "keys", "ada", "../bo", status=2)
    assert "NAME is missing" in command("keys", tmp_path / "keys", status=2)
    assert not contents(tmp_path)


def test_commands_at_once_lose_no_line(tmp_path):
    names = [f"m{i}" for i in range(8)]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: command("keys", tmp_path, name), names))
    assert sorted(listed(tmp_path)) == names
