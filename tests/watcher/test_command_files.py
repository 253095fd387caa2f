"""`--json` and `--save` replace only what `badgrad watch` wrote, and only at the right time."""

import json
import os
import resource
import stat

import pytest
from commands import SUMMARY, TRAINING, WATCH, Folder, finish

SAVED = '{"badgrad":"watch","format":1}\n{"step":1,"half":false,"readings":{}}\n'
CLEAN = '{"findings": [], "not_checked": {}}'
both_flags = pytest.mark.parametrize("flag", ["--json", "--save"])


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--json", TRAINING),
        ("--save", TRAINING),
        ("--json", '{"lr": 0.1}'),
        ("--save", '{"text": "a"}\n{"text": "b"}\n'),
        ("--json", SAVED),
        ("--save", CLEAN),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("name", ["precious", "link"])
def test_another_file_is_refused_and_nothing_runs(folder, flag, text, name):
    folder.write("precious", text)
    (folder / "link").symlink_to("precious")
    done = folder.python(*WATCH, flag, name, "train.py", script="print('ran')")
    assert (done.returncode, done.stdout) == (1, "") and f"{flag} takes the name" in done.stderr
    assert (folder / "precious").read_text() == text


@both_flags
def test_a_file_that_the_command_writes_meanwhile_is_kept(folder, flag):
    script = TRAINING + "train(1)\ntime.sleep(0.5)\nopen('out', 'w').write('mine')\ntrain()"
    done = folder.python(*WATCH, flag, "out", "train.py", script=script)
    assert (folder / "out").read_text() == "mine" and "could not be written" in done.stderr


def test_a_link_is_written_through_and_an_empty_file_is_taken(folder):
    folder.write("empty", "")
    (folder / "link").symlink_to("empty")
    folder.python(*WATCH, "--json", "link", "train.py", script="import os; os.chdir('/')")
    assert (folder / "link").is_symlink() and "passed" in (folder / "empty").read_text()


def test_a_saved_run_is_replaced_once_the_new_one_has_a_step(folder):
    folder.write("run", SAVED)
    done = folder.watch("--save", "run", "train.py", script=TRAINING + "model(torch.ones(4))")
    assert (folder / "run").read_text() == SAVED and "no step to save" in done.stderr
    folder.watch("--save", "run", "train.py", script=TRAINING + "train(2)")
    assert len((folder / "run").read_text().splitlines()) == 1 + 2


@pytest.mark.parametrize(
    "command",
    [["absent.py"], ["--expect", "no-such-rule", "train.py"], ["sh", "-c", "kill -KILL $PPID"]],
)
def test_an_earlier_report_does_not_outlive_a_run_that_writes_none(folder, command):
    folder.write("report", CLEAN)
    assert folder.python(*WATCH, "--json", "report", *command, script="").returncode
    assert not (folder / "report").exists()


@both_flags
@pytest.mark.parametrize("is_read", [True, False])
def test_a_pipe_is_written_to_and_stays_a_pipe(folder, flag, is_read):
    os.mkfifo(pipe := folder / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK) if is_read else None
    done = folder.python(*WATCH, flag, "pipe", "train.py", script=TRAINING + "train(1)")
    assert stat.S_ISFIFO(pipe.stat().st_mode) and done.returncode == 0
    assert ("could not be written" in done.stderr) != is_read
    if reader:
        assert os.read(reader, 1) == b"{"
        os.close(reader)


def test_standard_output_is_added_to_even_if_it_is_a_file(folder):
    with (folder / "log").open("w") as log:
        folder.python(*WATCH, "--json", "/dev/stdout", "echo", "first", stdout=log)
    first, _, report = (folder / "log").read_text().partition("\n")
    assert (first, json.loads(report)["status"]) == ("first", 0)


@both_flags
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_costs_only_the_file(folder, flag):
    script = TRAINING + "import resource\nfor pid in 0, os.getppid():\n"
    script += "    resource.prlimit(pid, resource.RLIMIT_FSIZE, (10, 10))\ntrain()"
    folder.write("out", SAVED if flag == "--save" else "")
    done = finish(folder.start(*WATCH, flag, "out", "train.py", script=script))
    assert done.returncode == 0 and f"{SUMMARY} 6 steps" in done.stderr
    assert "out could not be written" in done.stderr
    left = {path.name: path.read_text() for path in folder.path.iterdir()}
    assert left == {"train.py": script} | ({"out": SAVED} if flag == "--save" else {"out": ""})


def test_a_loaders_workers_are_not_watched(folder):
    script = f"""{TRAINING}
class Augment(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x)
features = Augment().eval()
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 6
    def __getitem__(self, index):
        return features(torch.randn(1, 4))[0]
for epoch in range(2):
    for x in torch.utils.data.DataLoader(Data(), 2, num_workers=1, multiprocessing_context="fork"):
        optimizer.zero_grad()
        model(x).pow(2).mean().backward()
        optimizer.step()
"""  # noqa: E501
    assert folder.watch("--save", "run", "train.py", script=script).rules == []
    lines = (folder / "run").read_text().splitlines()[1:]
    assert [json.loads(line)["step"] for line in lines] == [1, 2, 3, 4, 5, 6]


def test_only_the_first_of_two_trainings_is_saved(folder):
    script = (
        TRAINING + "train(2)\nif not sys.argv[1:]: os.system(sys.executable + ' train.py 2')"
    )
    done = folder.watch("--save", "run", "train.py", script=script)
    assert len((folder / "run").read_text().splitlines()) == 1 + 2
    assert "only the first of 2 trainings" in done.stderr
