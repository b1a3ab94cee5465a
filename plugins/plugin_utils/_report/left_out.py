"""What the report keeps of the hosts that --limit leaves out, so that their alerts go on."""

from __future__ import annotations

from .results import AuditedHosts, LastAudit


def last_audits(hosts: list[str], earlier: AuditedHosts | None) -> dict[str, LastAudit | None]:
    """`earlier` is the report that is being replaced. None for a host of which it has nothing."""
    known = {}
    if earlier:
        known = {**earlier.get("left_out", {}), **audits_in(earlier)}
    return {host: known.get(host) for host in hosts}


def audits_in(report: AuditedHosts) -> dict[str, LastAudit]:
    """Of the play's hosts. A finding may name a host or its Node."""
    audits = {}
    by_node = {}
    for row in report["hosts"]:
        audit = LastAudit(generated=report["generated"], host=row, findings=[])
        audits[row["name"]] = audit
        by_node[row["node"]] = audit
    by_either_name = {**by_node, **audits}
    for finding in report["findings"]:
        named = by_either_name.get(finding["host"] or "")
        if named:
            named["findings"].append(finding)
    return audits
