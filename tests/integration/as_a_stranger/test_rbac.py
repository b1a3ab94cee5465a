"""The roles of examples/rbac.yml."""

from tests.support.lab import needs_root

pytestmark = needs_root


def test_a_refusal_names_the_verb_and_the_resource(refusal):
    assert refusal.status == 2
    assert 'cannot patch resource "nodes"' in " ".join(refusal.output.split())


def test_each_playbook_runs_with_its_own_role_alone(deployment):
    assert "(403)" not in deployment.dry.succeeded().output
    assert len(deployment.dry_writes) == 1  # the token
    for playbook, ran in deployment.steps.items():
        assert "(403)" not in ran.output, playbook
    assert "cifar10 is done" in deployment.steps["audit"].output
    assert deployment.model_owner == "root\n"
