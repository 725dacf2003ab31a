"""A process that is killed while it saves leaves the old file, whole."""

import os
import signal

from libraries import loaded
from processes import alone, in_fork, limit_files

import aotgrad


@alone
def test_a_kill_at_any_byte_keeps_the_old_file(tmp_path):
    os.chdir(tmp_path)
    model = aotgrad.nn.Linear(100, 100, bias=False)
    library = loaded({"apply": aotgrad.entry(x=aotgrad.Spec([100]))(lambda x: model(x))}, "built", selftest=False)
    old = {"old": aotgrad.arange(5)}

    for save in (lambda: aotgrad.save(model.state_dict(), "state"), lambda: library.state.save("state")):
        save()
        whole = os.path.getsize("state")
        aotgrad.save(old, "state")
        for size in (0, 9, whole // 2, whole - 1):
            assert in_fork(lambda size=size, save=save: (limit_files(size, signal.SIG_DFL), save())) == -signal.SIGXFSZ
            assert aotgrad.load("state")["old"].equal(old["old"])
        save()
        assert any(each.equal(model.weight) for each in aotgrad.load("state").values())
