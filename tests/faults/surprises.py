"""Faults in what the machine and the deployer show each other: keys, agents and output."""

import socket

from faults.kills import ancestors, at_its_moment

_NEW_KEY = """
mkdir /etc/ssh/old; mv /etc/ssh/ssh_host_* /etc/ssh/old
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
! cmp -s /etc/ssh/{,old/}ssh_host_ed25519_key.pub
"""
_OLD_KEY = "mv /etc/ssh/old/* /etc/ssh; rmdir /etc/ssh/old\n"
_RESTART = "systemctl reset-failed ssh; systemctl restart ssh"
_JUNK = r"\xff\xfe\x00\e]0;title\a\e[2J\xc2\x9b31m\r\xed\xa0\x80"
_OUTPUT = {
    ("huge output", "log"): "yes chatter | head -c 100M || true",
    ("huge output", "one line"): 'say "$(printf %03000000d 0)"',
    ("huge output", "many lines"): 'say "$(seq 300000)"',
    ("huge output", "then a failure"): 'printf %030000000d 0; fail "it broke $(printf %03000000d 0)"',
    ("invalid output", "bytes"): f"printf '{_JUNK}\\nresult: {{\\n' | tee -a progress",
    ("invalid output", "then a failure"): f"head -c 99K /dev/urandom; fail \"it broke $(printf '{_JUNK}')\"",
    ("invalid output", "result"): f"trap \"printf '{{{_JUNK}' >result.json\" EXIT",
}


def changed_host_key(rig, fault):
    if fault.variant == "between runs":
        rig.edit(fault, f": {fault.number}")
        rig.sh(_NEW_KEY + _RESTART)
        run = rig.start()
    else:
        run = at_its_moment(rig, fault)
        rig.sh(_NEW_KEY + _RESTART)
        if fault.variant.endswith("cut"):
            rig.sh(f"kill -KILL {ancestors(rig, fault)[3]}")
        rig.let_go(fault.number)
    rig.mends.append(lambda: rig.sh(_OLD_KEY + _RESTART))
    run.wait().must_fail("host-key")
    # Merged, since a host that was reinstalled has another machine id than its journal.
    logins = "journalctl --merge --quiet --no-pager --grep '^Accepted ' | wc -l"
    before = rig.sh(logins)
    rig.up().must_fail("host-key")
    assert int(before), "the guest's journal shows no login, so it proves nothing"
    assert rig.sh(logins) == before, "it logged in all the same"
    return run


def stale_agent_socket(rig, fault):
    path = rig.project.folder / f"agent{fault.number}"
    if fault.variant == "no listener":
        with socket.socket(socket.AF_UNIX) as agent:
            agent.bind(str(path))
    rig.edit(fault, f"has_not_struck {fault.number} || true")
    run = rig.start(environment={"SSH_AUTH_SOCK": str(path)})
    rig.wait(run)
    with socket.socket(socket.AF_UNIX) as probe:
        assert probe.connect_ex(str(path)) and rig.has_reached(fault), "the fault missed"
    return run


def bad_output(rig, fault):
    if fault.variant == "at login":
        start_up = "/home/gpurig/.bashrc"
        rig.sh(f"{{ cat; cat {start_up}; }} >/tmp/new; cp /tmp/new {start_up}", f"printf '{_JUNK}'\n".encode())
        assert rig.sh(f"bash {start_up} | wc -c") != "0\n", "the fault missed"
    lines = _OUTPUT.get((fault.kind, fault.variant), ":")
    rig.edit(fault, f"if has_not_struck {fault.number}; then {lines}; fi")
    run = rig.up()
    assert rig.has_reached(fault), "the fault missed"
    if fault.variant == "at login":
        rig.sh(f"sed -i 1d {start_up}")
    elif fault.variant in ("then a failure", "result"):
        run.must_fail("step-failed", "result" if fault.variant == "result" else "it broke")
    return run
