"""Processes, variables and files. Each script runs in Windows's Python, and asserts there."""

import io
import tarfile

from tests.support.projects import write_files


def test_every_line_of_a_command_runs_until_one_fails(wine, folder):
    write_files(folder, {"inner/tool.bat": "@echo from a batch file\n"})
    wine.script(
        r"""
        import sys
        from pathlib import Path
        from orchestrator.system import process

        def run(*lines):
            done = process.run("\n".join(lines), timeout=60, cwd=Path.cwd())
            return done.code, done.tail.splitlines()

        def check(found, *expected):
            assert found == expected, ascii((found, expected))

        python = process.quote(sys.executable)
        check(run("echo one", f'{python} -c "exit(7)"', "echo never"), 7, ["one"])
        check(run("", "echo one", f'{python} -c "exit(-1)"', ""), 2**32 - 1, ["one"])
        code, printed = run("no-such-program", "echo never")
        assert code and "never" not in printed
        check(
            run("set WORD=kept", "rem (", "cd inner", "tool.bat", "echo %WORD% a%20b"),
            0, ["from a batch file", "kept a%20b"],
        )
        check(run("for %i in (a b) do echo %i", "echo c ^", "d"), 0, ["a", "b", "c d"])
        block = ["if exist inner (", "echo in", f'{python} -c "exit(2)"', "echo never", ")"]
        check(run(*block, "echo never"), 1, ["in"])
        Path("fails.bat").write_text("@exit /b 3")
        code, printed = run("fails.bat", "echo never")
        assert code and not printed
        check(run("echo one", f'''{python} -c "print('é \u8f6e')"'''), 0, ["one", "é \u8f6e"])
        """,
        cwd=folder,
    )


def test_a_secret_is_masked_in_every_code_page(wine):
    wine.script(
        r"""
        import os, sys
        from orchestrator.system import process

        os.environ["KEY"] = secret = "sésame-ouvre"
        write = "import os; os.write(1, os.environ['KEY'].encode('mbcs'))"
        show = "import os; print(os.environ['KEY'])"
        for command in ("echo %KEY%", [sys.executable, "-c", write], [sys.executable, "-c", show]):
            tail = process.run(command, timeout=60, secrets=[secret]).tail
            assert tail == "***", ascii(tail)
        """
    )


def test_what_cannot_start_is_named(wine):
    wine.script(
        """
        from pathlib import Path
        from orchestrator.system import process

        done = process.run(["no-such-program"], timeout=60)
        assert done.code == 127 and done.tail.startswith("no-such-program: command not found")
        done = process.run("dir", timeout=60, cwd=Path("gone"))
        assert done.tail.startswith("gone: there is no such folder")
        """
    )


def test_a_daemon_without_variables_ends_with_its_command_or_its_coordinator(wine, folder):
    daemon = """
        import os, subprocess, sys, time
        sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
        env, detached = {"SYSTEMROOT": os.environ["SYSTEMROOT"]}, subprocess.DETACHED_PROCESS
        print(subprocess.Popen(sleeper, env=env, creationflags=detached).pid, flush=True)
        time.sleep(int(sys.argv[1]))
    """
    coordinator = """
        import os, sys
        from orchestrator.system import process
        command = [sys.executable, "daemon.py", "600"]
        process.run(command, timeout=600, output=lambda l: os.write(1, l))
    """
    write_files(folder, {"daemon.py": daemon, "coordinator.py": coordinator})
    wine.script(
        """
        import subprocess, sys, time, psutil
        from orchestrator.system import process

        def ends(pid):
            deadline = time.monotonic() + 20
            while pid in psutil.pids() and time.monotonic() < deadline:
                time.sleep(0.05)
            return pid not in psutil.pids()

        assert ends(int(process.run([sys.executable, "daemon.py", "0"], timeout=60).tail))
        with subprocess.Popen([sys.executable, "coordinator.py"], stdout=subprocess.PIPE) as owner:
            pid = int(owner.stdout.readline())
            assert pid in psutil.pids()
            owner.kill()
        assert ends(pid)
        """,
        cwd=folder,
    )


def test_msvcs_variables_are_kept_and_names_have_no_case(wine):
    names = ("INCLUDE", "LIB", "LIBPATH", "DISTUTILS_USE_SDK", "VSCMD_VER", "VCToolsInstallDir")
    wine.script(
        f"""
        from orchestrator.runner.places.variables import layered, resolved
        from orchestrator.system import environment

        assert {{name.upper() for name in {names}}} <= environment.allowed().keys()
        layers = {{"PATH": "a"}}, {{"Path": "b;%path%"}}, {{"path": "$PATH;c"}}
        assert resolved(layered(*layers)) == {{"PATH": "b;a;c"}}
        """,
        env=dict.fromkeys(names, "set"),
    )


def test_a_file_url_may_name_a_share_or_a_drive(wine):
    wine.script(
        r"""
        from orchestrator.network.urls import as_url, local_path
        from orchestrator.system.paths import long_path, path_of_url, short_path

        share = local_path(as_url("file://server/share/a%20b"))
        assert str(share) == r"\\server\share\a b"
        assert str(long_path(share)) == r"\\?\UNC\server\share\a b"
        assert short_path(long_path(share)) == share
        for url in ("file:///C:/a%20b", "file://C:/a%20b", "file://localhost/C:/a%20b"):
            assert str(path_of_url(url)) == r"C:\a b", url

        from orchestrator.store.location import open_store
        store = open_store("file://server/share/wheels")
        assert store.location == r"\\server\share\wheels", store.location
        assert store.url == "file://server/share/wheels/"
        """
    )


def test_a_slow_reader_holds_up_no_writer_and_gets_one_version(wine, folder):
    wine.script(
        """
        from orchestrator.store.base import MissingKeyError, StoreError
        from orchestrator.store.location import open_store

        store = open_store("store")
        replace, delete = lambda: store.put("a/b", b"new"), lambda: store.delete("a/b")

        def read_across(change, megabytes):
            store.put("a/b", old := bytes(range(256)) * 4096 * megabytes)
            reader = store.stream("a/b", 5)
            first = next(reader)
            change()
            try:
                return first + b"".join(reader) == old[5:]
            except (StoreError, MissingKeyError) as error:
                return type(error)

        assert [read_across(change, 3) for change in (replace, delete)] == [True, True]
        large = [read_across(change, 40) for change in (lambda: None, replace, delete)]
        assert large == [True, StoreError, MissingKeyError], large
        """,
        cwd=folder,
    )


def test_forbidden_names_are_told_from_allowed_ones(wine):
    wine.script(
        r"""
        from orchestrator.system.paths import name_mistake

        forbidden = ["a:b", "what?", "docs./x", "x ", "src/nul", "CON/x", "a\\b", "tab\t"]
        assert [name for name in forbidden if not name_mistake(name)] == []
        assert list(filter(name_mistake, ["./a/.b", "é t/console.c", "null", "a.b.c"])) == []
        """
    )


def test_a_snapshot_keeps_executable_bits_and_long_paths(wine, folder):
    deep = "/".join(["a-folder-with-a-long-name"] * 12) + "/file"
    with tarfile.open(folder / "demo-1.tar.gz", "w:gz") as tar:
        for name, mode in {"tool": 0o755, "plain.bat": 0o644, deep: 0o644}.items():
            member = tarfile.TarInfo(f"./demo-1/{name}")
            member.mode = mode
            tar.addfile(member, io.BytesIO())
    write_files(folder / "plain", {"tool": "#!/bin/sh\n", "plain.bat": "", deep: ""})
    wine.script(
        """
        from pathlib import Path
        from orchestrator.config.recipe import SourceTable
        from orchestrator.plan.sources import fetching
        from orchestrator.system.files import remove_tree

        for kind, place in {"sdist": "demo-1.tar.gz", "path": "plain"}.items():
            into = Path(f"from-{kind}").absolute()
            checkout = fetching.fetch(SourceTable(**{kind: place}), Path("x.toml").absolute(), into)
            fetching.pack(checkout, Path(f"{kind}.tgz"))
            remove_tree(into)
        """,
        cwd=folder,
    )

    for kind in ("sdist", "path"):
        with tarfile.open(folder / f"{kind}.tgz") as tar:
            modes = {member.name: member.mode for member in tar if member.isreg()}
        assert modes == {"tool": 0o755, "plain.bat": 0o644, deep: 0o644}
        assert not (folder / f"from-{kind}").exists()
