"""kvserved.conf(5): the settings that a file and flags give, and how mistakes are reported."""

import contextlib
import os
import re
import shutil
import subprocess

import pytest

from support.ollama import LIBRARY, Store
from support.paths import BUILD, DATA, SOURCE

EXAMPLE = (DATA / "kvserved.conf").read_text()
MANY, ALL_BYTES = 2**31 - 1, 2**64 - 1
STRANGER = 54321


class Settings(dict):
    """The values by name, from the program tests/daemon/settings."""

    def __init__(self, process):
        self.process = process
        lines = iter(lambda: process.stdout.readline().rstrip("\n"), "")
        super().__init__(line.split("=", 1) for line in lines)
        assert self, process.stderr.read()

    def ask(self, *words):
        print(*words, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().rstrip("\n")

    def standing(self, *ids):
        admitted, admin = self.ask("peer", *ids).split()[:2]
        return {"00": "denied", "10": "tenant", "11": "admin"}[admitted + admin]

    def quota(self, *ids):
        """Weight, connections, requests, sessions, pinned bytes of 1000, disk bytes of 2000."""
        return [int(word) for word in self.ask("peer", *ids).split()[2:]]


@pytest.fixture
def path(tmp_path):
    return tmp_path.resolve() / "kvserved.conf"


def write(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture
def read(path, monkeypatch):
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with contextlib.ExitStack() as stack:

        def finish(process):
            assert process.communicate()[1] == "" and process.returncode == 0

        def run(text, *flags):
            if text is not None:
                write(path, text)
                flags = ("--config", path, *flags)
            process = subprocess.Popen(
                [BUILD / "tests/daemon/settings", *flags], text=True, **pipes
            )
            settings = Settings(process)
            stack.callback(finish, process)
            return settings

        yield run


def check(*flags):
    command = [BUILD / "kvserved", "--check-config", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def everything(settings):
    peers = [[STRANGER], [1001, 2001], [1002, 2002, 2001], [1003], [STRANGER, 2003]]
    return dict(settings), [settings.ask("peer", *ids) for ids in peers]


# Values


def test_every_key_is_read(read):
    assert read(EXAMPLE) == {
        "model": "owner/chat,/srv/models/small",
        "model-memory": "12G",
        "model-idle": "600000",
        "socket": "/run/test/socket",
        "state-dir": "/srv/state",
        "chat-template": "/srv/chat template.jinja",
        "backend": "cpu",
        "isa": "portable",
        "threads": "3",
        "device": "1",
        "weights": "q8_0",
        "context": "4096",
        "profile": "1",
        "kv-memory": "40%",
        "kv-ram": "1.5G",
        "kv-disk": "100G",
        "kv-ttl": "7200000",
        "kv-pin": "25%",
        "kv-type": "fp8",
        "eviction": "lru",
        "first-token-target": "250",
        "max-seqs": "8",
        "step-tokens": "128",
        "speculate": "off",
        "max-queue": "100",
        "idle-exit": "3600000",
        "drain-timeout": "12000",
        "shared": "1",
        "allow-user": "1001,1002,0",
        "allow-group": "2001",
        "admin-user": "1003",
        "admin-group": "0,2003",
    }


def test_every_key_is_also_a_flag(read):
    top = EXAMPLE.split("[")[0]
    pairs = re.findall(r"^(\S+) = (.*)", top, re.M)
    flags = [f"--{key}" if value == "yes" else f"--{key}={value}" for key, value in pairs]
    assert everything(read(None, *flags)) == everything(read(top))


def test_every_setting_is_in_the_manual():
    usage = subprocess.check_output([BUILD / "kvserved", "--help"], text=True)
    flags = set(re.findall(r"^  --(\S+)", usage, re.M))
    keys = set(re.findall(r"^(\S+) = ", EXAMPLE, re.M))
    commands = {"check-config", "check-backend", "self-test", "expire", "help", "version"}
    assert flags - keys == commands | {"config", "ready-fd"}
    assert flags <= set(re.findall(r"Fl -(\S+)", (SOURCE / "man/kvserved.8").read_text()))
    assert keys <= set(re.findall(r"Ic (\S+)", (SOURCE / "man/kvserved.conf.5").read_text()))


def test_defaults_follow_sharing_and_systemd(read, monkeypatch):
    private, shared = read(""), read("shared = on")
    assert (private["max-queue"], shared["max-queue"]) == ("1024", "8192")
    assert read("max-queue = 0", "--shared")["max-queue"] == "0"
    assert private.quota(STRANGER) == [1, MANY, MANY, MANY, ALL_BYTES, ALL_BYTES]
    assert shared.quota(STRANGER) == [1, 2048, 1024, 10000, 500, 8 << 30]
    assert private["drain-timeout"] == "5000"
    monkeypatch.setenv("NOTIFY_SOCKET", "/nowhere")
    assert read("")["drain-timeout"] == "30000"


def test_flags_win_and_replace_lists(read):
    flags = ["--threads=7", "--model=x", "--model=y", "--allow-user=5,6", "--weight=9"]
    settings = read(EXAMPLE, *flags)
    assert [settings[key] for key in ("threads", "model", "allow-user")] == ["7", "x,y", "5,6"]
    assert settings["allow-group"] == "2001"
    assert (settings.quota(STRANGER)[0], settings.quota(1001)[0]) == (9, 5)
    assert read("shared = no", "--shared")["shared"] == "1"


def test_the_users_own_file_is_read_unless_another_is_named(read, tmp_path, monkeypatch):
    (tmp_path / ".config/kvserved").mkdir(parents=True)
    write(tmp_path / ".config/kvserved/kvserved.conf", "context = 77")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read(None)["context"] == "0"
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    assert read(None)["context"] == "77"
    monkeypatch.delenv("XDG_CONFIG_HOME")
    assert (read(None)["context"], read("")["context"]) == ("77", "0")


def test_paths_are_relative_to_the_file(read, path, monkeypatch):
    here = path.parent
    (here / "models/a").mkdir(parents=True)
    monkeypatch.chdir(here / "models")
    monkeypatch.setenv("HOME", "/home/u")
    models = "".join(f"model = {ref}\n" for ref in ["models/a", "owner/name", "./b/c", "d", "~/e"])
    write(path, models + "socket = s\nchat-template = t/u\nstate-dir = ignored")
    settings = read(None, "--config=../kvserved.conf", "--state-dir=state")
    assert settings["model"] == f"{here}/models/a,owner/name,{here}/./b/c,{here}/d,/home/u/e"
    assert (settings["socket"], settings["chat-template"]) == (f"{here}/s", f"{here}/t/u")
    assert settings["state-dir"] == "state"


def test_a_model_is_a_name_unless_it_is_a_file(read, path, monkeypatch):
    here = path.parent
    Store(here / "ollama").add(f"{LIBRARY}/known/latest", b"")
    monkeypatch.setenv("OLLAMA_MODELS", str(here / "ollama"))
    (here / "models").mkdir()
    (here / "models/a.gguf").touch()
    names = ["owner/name:Q8_0", "llama3.2:1b", "known"]
    settings = read("".join(f"model = {ref}\n" for ref in [*names, "models/a.gguf"]))
    assert settings["model"] == ",".join([*names, f"{here}/models/a.gguf"])


@pytest.mark.parametrize("value", ["/a#b;c", "/it's", "/a=b:c", "/é [x]", "/" + "a" * 180])
def test_odd_values_are_kept(read, value):
    assert read(f"socket = {value}")["socket"] == value


def test_quotes_keep_blanks_and_comment_marks(read):
    assert read("socket = '/a #b;c ' ; d")["socket"] == "/a #b;c "


def each_pair(replacement):
    return re.sub(r"^(\S+) = (.*)", replacement, EXAMPLE, flags=re.M)


FORMS = {
    "crlf": EXAMPLE.replace("\n", "\r\n"),
    "cr": EXAMPLE.replace("\n", "\r"),
    "no last newline": EXAMPLE.rstrip(),
    "bom": EXAMPLE.split("\n", 1)[1].encode("utf-8-sig"),
    "long comments": f"#{'x' * 999}\n" + EXAMPLE.replace("\n", f" ; {'y = z ' * 99}\n"),
    "comments": EXAMPLE.replace("\n", "\t# it's so\n"),
    "indented": EXAMPLE.replace("\n", " \n\t  "),
    "tight": each_pair(r"\1=\2").replace(", ", ","),
    "aligned": each_pair(lambda m: f"{m[1]:40}\t=\t{m[2]}"),
    "no-break spaces": each_pair("\xa0\\1\xa0=\xa0'\\2'\xa0# x"),
    "colons": each_pair(r"\1: \2"),
    "double quotes": each_pair(r'\1 = "\2"'),
    "single quotes": each_pair(r"\1='\2'"),
    "quoted members": EXAMPLE.replace("1001, 1002", "\"1001\" , '1002',"),
    "underscores": each_pair(lambda m: f"{m[1].replace('-', '_')} = {m[2]}"),
    "capital keys": each_pair(lambda m: f"{m[1].upper()} = {m[2]}"),
    "capital choices": re.sub("cpu|q8_0|fp8|lru|yes|unlimited", lambda m: m[0].upper(), EXAMPLE),
    "sections": re.sub(
        r"\[(\w+) (\w+)]", lambda m: f'[ {m[1].title()}{" " * 60}"{m[2]}" ]', EXAMPLE
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_ways_of_writing_read_the_same(read, form):
    assert everything(read(FORMS[form])) == everything(read(EXAMPLE))


# Policy


def test_admission(read):
    settings = read(EXAMPLE)
    assert settings.standing(STRANGER, 2002) == "denied"
    assert settings.standing(2001, 1001) == "denied", "users and groups are not mixed up"
    assert settings.standing(1002) == settings.standing(STRANGER, 7, 2001) == "tenant"
    for ids in ([0], [os.geteuid()], [1003], [STRANGER, 2003]):
        assert settings.standing(*ids) == "admin"
    assert read("shared = yes\nadmin-user = 1003").standing(STRANGER) == "tenant"


def test_a_private_daemon_admits_only_its_owner(read):
    settings = read(f"allow-user = {STRANGER}\nadmin-user = {STRANGER}")
    assert settings.standing(STRANGER) == "denied"
    assert settings.standing(0) == settings.standing(os.geteuid()) == "admin"


def test_user_is_over_later_group_over_earlier_group_over_top(read):
    settings = read(EXAMPLE)
    assert settings.quota(STRANGER) == [2, 10, 20, 30, 100, 1 << 30]
    assert settings.quota(STRANGER, 2001) == [3, 10, 40, 50, 100, 1 << 30]
    assert settings.quota(STRANGER, 2002, 2001) == [3, 10, 40, MANY, 64 << 20, 1 << 30]
    assert settings.quota(1001, 2001) == [5, 10, 40, 50, 100, ALL_BYTES]
    assert read("[user root]\nmax-disk = 25%\nmax-sessions = 0").quota(0)[3:] == [0, ALL_BYTES, 500]


def test_a_reload_names_what_needs_a_restart(read, path):
    settings = read(EXAMPLE, "--device=2")
    same = {"100G": "102400 MB", "device = 1": "device = 3", "12G": "1G", "1001": "9", "1h": "2h"}
    fixed = {"threads = 3": "", "40%": "40", "lru": "tail", "250ms": "1s", "shared = yes": ""}
    for changes, names in [
        (same, ""),
        (fixed, "threads, kv-memory, eviction, first-token-target, shared"),
        ({"socket =": "#", "/srv/state": "/srv/other"}, "socket, state-dir"),
    ]:
        write(path, re.sub("|".join(changes), lambda m, to=changes: to[m[0]], EXAMPLE))
        assert settings.ask("reload") == names


# Mistakes

MISTAKES = [
    ("kv-memroy = 1G", "'kv-memroy' is not a setting; the nearest is kv-memory"),
    ("Allow_Users = root", "the nearest is allow-user"),
    ("colour = red", "'colour' is not a setting; see kvserved.conf(5)"),
    ("--threads = 2", "the nearest is threads"),
    ("config = other", "config is only a flag"),
    ("threads = many", "threads: 'many' is not a whole number from 1 to 1024"),
    ("threads =", "threads: it is empty"),
    ("weight = unlimited", "weight: 'unlimited' is not a whole number from 1 to 1000"),
    ("max-requests = -1", "max-requests: '-1' is not a whole number"),
    ("max-disk = 1,5G", "max-disk: '1,5G' is not a size"),
    ("model-idle = soon", "model-idle: 'soon' is not a duration"),
    ("backend = gpu", "backend: 'gpu' is not auto, cpu, cuda or ref"),
    ("shared = maybe", "shared: 'maybe' is not yes or no"),
    ("allow-user = root, no-such-user", "allow-user: there is no user 'no-such-user'"),
    ("allow-user = root root", "a list has commas between names"),
    ("admin-group = no-such-group", "there is no group 'no-such-group'"),
    ("admin-user = 4294967295", "is not a whole number from 0 to 4294967294"),
    ("allow-group = ,", "the name of a group is missing"),
    ("threads = 1\nTHREADS = 1", "threads is set already, on line 3"),
    ("[user 1]\nweight = 1\nweight = 2", "weight is set already, on line 4"),
    ("[user root]\n[group 0]\n[USER 0]", "this user has a section already, on line 3"),
    ("[user 1]\n[user 2]\nthreads = 2", "move it above the first section, on line 3"),
    ("[user no-such-user]", "there is no user 'no-such-user'"),
    (f"[user {'n' * 70}]", f"there is no user '{'n' * 70}'"),
    ("[user]", "the name of a user is missing"),
    ("[daemon]", "a section is [user NAME] or [group NAME], not 'daemon'"),
    ("[user 1] weight = 2", "must end with ]"),
    ("shared", "a setting is written as key = value"),
    ("allow-user = 1,\n    2", "a setting is written as key = value"),
    ("socket = '/a", "a quote is not closed"),
    ("socket = '/a ;b'", "a ; starts a comment even within quotes"),
    ("allow-user = " + "1000," * 2000, "bytes; repeat the key for a long list"),
    ("socket = '/a' b", "socket: the quotes must go round all of it"),
    ("model = 'a/b', 'c/d'", "model: the quotes must go round all of it"),
    ("threads = 1\0", "it holds a NUL"),
    ("model = a/b\n" * 64 + "model = a/b", "model: there may be 64 at most"),
]


@pytest.mark.parametrize(("text", "cause"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_is_reported_by_file_and_line(path, text, cause):
    write(path, f"# A comment.\r\n\r\n{text}\nand another mistake\ncolour = blue\n")
    result = check("--config", path, "--threads=2")
    assert result.returncode == 1
    assert result.stderr.startswith(f"kvserved: {path}:{3 + text.count(chr(10))}: ")
    assert cause in result.stderr


@pytest.mark.parametrize(("encoding", "offset"), [("latin-1", 5), ("utf-16", 0)])
def test_the_file_must_be_utf8(path, encoding, offset):
    write(path, ("# café\n" + EXAMPLE).encode(encoding))
    result = check("--config", path)
    assert (
        result.returncode == 1 and f"{path} is not valid UTF-8 at byte {offset};" in result.stderr
    )


def test_the_longest_line_is_read_whole(read, path):
    write(path, "socket=/" + "a" * 9999)
    limit = int(re.search(r"longer than (\d+) bytes", check("--config", path).stderr)[1])
    value = "/".ljust(limit - len("socket="), "a")
    settings = read(f"socket={value}\ncontext = 9")
    assert (settings["socket"], settings["context"]) == (value, "9")
    write(path, f"socket={value}a")
    assert "longer than" in check("--config", path).stderr


def test_a_bad_file_stops_the_start_but_not_the_help(path):
    def run(*flags):
        command = [BUILD / "kvserved", "--config", path, *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert run().returncode == 1
    assert f"{path}: No such file" in run().stderr
    write(path, "threads = 0")
    assert [run(*flags).returncode for flags in ([], ["--help"], ["--weight=0"])] == [1, 0, 2]


def test_check_finds_the_models(path, model, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(path.parent))
    shutil.copytree(model, path.parent / "whole")
    shutil.copytree(model, path.parent / "light", ignore=shutil.ignore_patterns("*.safetensors"))
    write(path, "model = whole\nstate-dir = state")
    result = check("--config", path)
    assert (result.returncode, result.stdout) == (0, f"{path} has no mistakes\n")
    assert not (path.parent / "state").exists()

    write(path, "model = whole\nmodel = owner/absent\nmodel = light\nchat-template = none")
    result = check("--config", path)
    absent, light, template = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{path}:2: model: " in absent and "kvctl pull owner/absent" in absent
    assert f"{path}:3: model: " in light and "model.safetensors" in light
    assert f"{path.parent}/none" in template
    assert "--model: " in check("--model", path.parent).stderr


def test_the_daemon_serves_what_the_file_says(path, model, serve):
    write(path, f"model = {os.path.relpath(model, path.parent)}\ncontext = 16")
    client = serve("--config", path).connect()
    reply = client.generate(tokens=[1] * 10, ignore_eos=True, temperature=0)
    assert (reply["finish"], reply["usage"]["output_tokens"]) == ("length", 6)
