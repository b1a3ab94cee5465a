"""The container beside a TFJob's Chief that copies the output to S3 once it is complete."""

from __future__ import annotations

from ..._common.findings import FleetError, Json
from ..._kube.pods import literal

AWS_VARIABLES = {
    "access_key": "AWS_ACCESS_KEY_ID",
    "secret_key": "AWS_SECRET_ACCESS_KEY",
    "endpoint": "AWS_ENDPOINT_URL",
    "region": "AWS_DEFAULT_REGION",
}

_SIGNALS = "/run/gpufleet"

# An init container runs once for a pod, so whatever DONE appears later is this pod's.
_SET_ASIDE = 'if [ -e "$OUTPUT/DONE" ]; then mv -f "$OUTPUT/DONE" "$OUTPUT/DONE.earlier"; fi'

# Containers cannot see each other's exit, so this runs the trainer and leaves word of it.
_REPORT = f"""\
(while :; do date +%s > {_SIGNALS}/beat.new && mv {_SIGNALS}/beat.new {_SIGNALS}/beat; sleep 5; done) > /dev/null 2>&1 &
"$@" &
trainer=$!
trap 'kill -TERM $trainer' TERM INT
wait $trainer; status=$?
while kill -0 $trainer 2> /dev/null; do wait $trainer; status=$?; done
echo $status >> {_SIGNALS}/exits
exit $status
"""

_UPLOAD = f"""\
fail() {{ echo "uploader: $1" >&2; echo "$1" > /dev/termination-log; exit 1; }}
while :; do
  exits=$(cat {_SIGNALS}/exits 2> /dev/null)
  [ -e "$OUTPUT/DONE" ] && break
  failures=0
  for status in $exits; do
    [ "$status" = 0 ] && fail "training ended without writing $OUTPUT/DONE"
    failures=$((failures + 1))
  done
  [ $failures -gt "$RESTARTS" ] && fail "training failed, so nothing was uploaded"
  beat=$(cat {_SIGNALS}/beat 2> /dev/null) && [ $(($(date +%s) - beat)) -gt "$SILENCE" ] && fail "training was killed"
  sleep 1
done
for pause in 0 2 10; do
  sleep $pause
  aws s3 sync --only-show-errors --exclude DONE --exclude DONE.earlier --exclude 'lost+found/*' \\
    "$OUTPUT" "$DESTINATION" &&
    aws s3 cp --only-show-errors "$OUTPUT/DONE" "$DESTINATION/DONE" && echo "uploaded to $DESTINATION" && exit 0
done
fail "the sync to $DESTINATION failed"
"""


def add_uploader(template: Json, options: Json) -> None:
    """The template's first container has the volume `output` mounted."""
    upload, spec = options["upload"], template["spec"]
    if not upload["destination"].startswith("s3://"):
        raise FleetError(
            "bad_option",
            f"The upload's destination is {upload['destination']}.",
            "Give an s3:// URL.",
        )
    trainer, restarts = (
        spec["containers"][0],
        options["backoff_limit"] if spec["restartPolicy"] != "Never" else 0,
    )
    output = next(each for each in trainer["volumeMounts"] if each["name"] == "output")
    signals = {"name": "signals", "mountPath": _SIGNALS}
    spec["volumes"].append({"name": "signals", "emptyDir": {}})
    trainer["volumeMounts"].append(signals)
    trainer["command"] = ["sh", "-c", literal(_REPORT), "trainer", *trainer["command"]]

    small = {"cpu": "100m", "memory": "256Mi"}
    folder = {"name": "OUTPUT", "value": literal(output["mountPath"])}
    # The host's own folders come along, for an image that takes its programs or certificates from there.
    mounts = [
        output,
        signals,
        *(each for each in trainer["volumeMounts"] if each["name"].startswith("host-")),
    ]
    common = {"image": upload["image"], "resources": {"requests": small}, "volumeMounts": mounts}
    spec["initContainers"] = [
        {
            "name": "set-aside",
            "command": ["sh", "-c", literal(_SET_ASIDE)],
            "env": [folder],
            **common,
        }
    ]
    env = [
        folder,
        {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {
            "name": "DESTINATION",
            "value": literal(upload["destination"].rstrip("/")).replace("{pod}", "$(POD_NAME)"),
        },
        {"name": "RESTARTS", "value": str(restarts)},
        {
            "name": "SILENCE",
            "value": "900" if restarts else "60",
        },  # the kubelet waits up to 300 s to restart
        {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
    ]
    if not upload["access_key"]:  # else they are in the Secret
        env += [
            {"name": name, "value": literal(upload[key])}
            for key, name in AWS_VARIABLES.items()
            if upload[key]
        ]
    secret = [{"secretRef": {"name": upload["secret"]}}] if upload["secret"] else []
    uploader = {"name": "uploader", "command": ["sh", "-c", literal(_UPLOAD)], "env": env, **common}
    spec["containers"].append({**uploader, **({"envFrom": secret} if secret else {})})
