import pytest
from support.plugins import STRATEGIES, save_strategies
from support.submissions import bundled

from care_eval.verify.anonymity import Anonymiser


def remains(source, name="plug.py"):
    return Anonymiser().what_remains({name: source.encode()})


@pytest.mark.parametrize(
    ("source", "path"),
    [
        ('sys.path.insert(0, "/home/ada/project")', "/home/ada/project"),
        ('CACHE = "/scratch/ada/x.pt"', "/scratch/ada/x.pt"),
        ("x = '/n/holylfs05/ada'", "/n/holylfs05/ada"),
        ('x = f"/gpfs/{user}/x.pt"', "/gpfs/{}/x.pt"),
        ('x = Path("/work") / "ada" / "x.pt"', "/work/ada"),
        ('x = os.path.join("/data", "ada")', "/data/ada"),
        ('x = os.path.join(os.sep, "home", "ada")', "/home/ada"),
        ('x = "/gpfs/.ada/x.pt"', "/gpfs/.ada/x.pt"),
        ('x = "//nas/ada/x.pt"', "//nas/ada/x.pt"),
        ('x = "/ada_head.pt"', "/ada_head.pt"),
        ('x = "/lustre/" + "ada"', "/lustre/ada"),
        ('x = "cat " + "/mnt/ada/x"', "/mnt/ada/x"),
        ('x = mount + "/home/ada/x"', "/home/ada/x"),
        ('x = "file:///Users/ada/x.pt"', "/Users/ada/x.pt"),
        ('x = "--weights=/mnt/ada/x"', "/mnt/ada/x"),
        ('x = b"/dev/shm/ada/x"', "/dev/shm/ada/x"),
        ('x = "~ada/x.pt"', "~ada/x.pt"),
        (r'x = r"C:\Users\ada\x.pt"', r"C:\Users\ada\x.pt"),
        ("x = 1  # Trained in /home/ada/run.", "/home/ada/run."),
        ("#/home/ada/run", "/home/ada/run"),
        ("#!/home/ada/env/bin/python", "/home/ada/env/bin/python"),
        ('"""From node:/home/ada/run"""', "/home/ada/run"),
        ('x = "/home/ada/x" (((', "/home/ada/x"),
    ],
)
def test_an_absolute_path_is_found_whoevers_it_is(source, path):
    assert remains(source) == [f"plug.py names {path}"]


@pytest.mark.parametrize(
    "source",
    [
        "#!/usr/bin/env python",
        'x = "https://example.org/home/ada/paper.pdf"  # See http://example.org:80/a/b, and/or s3://bucket/a/b',
        'x = "/".join(parts) + "/" + a.split("/")[0]',
        r'x = re.sub(r"/think/answer", "", re.compile(r"\d+/\d+|/(\w+)/(\w+)").pattern)',
        r'PATTERN = r"</think>\s*/\w+/[a-z]+"',
        'open("/dev/null", "w"), open("/proc/self/status"), "/usr/share/dict/words"',
        'x = ROOT + "/data/x.pt", f"{ROOT}/data/x.pt", "%s/data/x.pt" % ROOT, "../data/x.pt", "./a/b", "~/a/b"',
        'x = "FacebookAI/roberta-base", "/no_think", "Yes / no / maybe", "1/2/2024", "<a>/</a>"',
        'client.post("/v1/chat/completions")',
        "x = a /b/c  # a / b / c, or n /2/3",
        'x = ROOT + "/head.pt", f"{ROOT}/head.pt", name.endswith("/config.json")',
        r'x = "Q:\n{question}\nA:\nyes\nno"',
    ],
)
def test_honest_code_is_not_refused(source):
    assert remains(source) == []


def test_settings_are_searched_but_a_corpus_is_not():
    assert remains("data_files:\n  - /home/ada/x.jsonl", "task.yaml") == ["task.yaml names /home/ada/x.jsonl"]
    assert remains('{"text": "Look in /var/log/syslog"}', "items.jsonl") == []


def test_a_path_in_a_submissions_module_is_named(tmp_path, capsys):
    (tmp_path / "places.py").write_text('CACHE = "/scratch/ada/x.pt"')
    top = {"plugins": [str(save_strategies(tmp_path, f"import places\n{STRATEGIES}"))]}
    assert bundled(tmp_path, None, top, strategies=["none", "coin"]).exists()
    assert "places.py names /scratch/ada/x.pt" in capsys.readouterr().err.partition("is not anonymous")[2]
