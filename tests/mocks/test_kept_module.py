"""The transfers of the kernel module, and their place among the steps."""

from gpurig.testing import Account, run_stack


def test_the_module_arrives_before_the_driver_step_and_leaves_before_the_users_steps():
    made = run_stack("gcp-t4-exla", "steps.mine={run: 'true'}").resources
    assert "system_packages" in made["module-send"].depends_on
    assert "module-send" in made["driver"].depends_on
    assert "module-fetch" in made["mine"].depends_on
    assert not made["cuda"].depends_on & {"system_packages", "module-send", "module-fetch"}


def test_only_a_fresh_machine_is_asked_for_its_module():
    assert run_stack("gcp-t4-exla").inputs("module-fetch")["stdin"] != "{}"
    assert run_stack("gcp-t4-exla", account=Account(kept_disk_gb=100)).inputs("module-fetch")["stdin"] == "{}"


def test_workers_wait_for_the_module_of_a_head_that_will_give_one():
    cluster = ("aws-l4-cluster", "machine.nodes=3", "software.driver.source=nvidia")
    made = run_stack(*cluster).resources
    assert all("module-fetch" in made[f"-{rank}-module-send"].depends_on for rank in (1, 2))
    made = run_stack(*cluster, account=Account(kept_disk_gb=50)).resources
    assert "module-fetch" not in made["-1-module-send"].depends_on


def test_an_existing_host_a_runfile_and_a_signed_driver_exchange_no_module():
    for stack in ("host-theano", "gcp-t4-exla-2023", "aws-l4-pytorch"):
        assert not [name for name in run_stack(stack).resources if name.startswith("module-")]
