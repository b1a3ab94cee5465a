"""The container beside a TFJob's Chief that copies the output to S3 once it is complete."""

from __future__ import annotations

from ..._common.findings import FleetError
from ..._common.foreign import KubeObject
from ..._kube.pods import literal
from ..options import Upload

OUTPUT_VOLUME = "output"

_REQUESTS = {"cpu": "100m", "memory": "256Mi"}

# Seconds without the trainer's heartbeat, after which it counts as killed.
_SILENCE = 60
_SILENCE_WITH_RESTARTS = 900  # the kubelet waits up to 300 s to restart a container

# A folder that the trainer and the uploader share.
_SIGNALS = "/run/gpufleet"

# These scripts are part of the manifest. A single backslash only wraps a line for this file.

# An init container runs once for a pod, so whatever DONE appears later is this pod's.
_SET_ASIDE = 'if [ -e "$OUTPUT/DONE" ]; then mv -f "$OUTPUT/DONE" "$OUTPUT/DONE.earlier"; fi'

# Containers cannot see each other's exit, so this runs the trainer and leaves word of it.
_REPORT = f"""\
(while :; do date +%s > {_SIGNALS}/beat.new && mv {_SIGNALS}/beat.new {_SIGNALS}/beat; \
sleep 5; done) > /dev/null 2>&1 &
"$@" &
trainer=$!
trap 'kill -TERM $trainer' TERM INT
wait $trainer; status=$?
while kill -0 $trainer 2> /dev/null; do wait $trainer; status=$?; done
echo $status >> {_SIGNALS}/exits
exit $status
"""

# Waits for DONE, and uploads it last. It fails as soon as DONE can no longer come.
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
  beat=$(cat {_SIGNALS}/beat 2> /dev/null) && [ $(($(date +%s) - beat)) -gt "$SILENCE" ] \
&& fail "training was killed"
  sleep 1
done
if [ -n "$AWS_ENDPOINT_URL" ]; then  # other stores than AWS may refuse the CLI's checksums
  export AWS_REQUEST_CHECKSUM_CALCULATION="${{AWS_REQUEST_CHECKSUM_CALCULATION:-when_required}}"
  export AWS_RESPONSE_CHECKSUM_VALIDATION="${{AWS_RESPONSE_CHECKSUM_VALIDATION:-when_required}}"
fi
for pause in 0 2 10; do
  sleep $pause
  aws s3 sync --only-show-errors --exclude DONE --exclude DONE.earlier --exclude 'lost+found/*' \\
    "$OUTPUT" "$DESTINATION" &&
    aws s3 cp --only-show-errors "$OUTPUT/DONE" "$DESTINATION/DONE" \
&& echo "uploaded to $DESTINATION" && exit 0
done
fail "the sync to $DESTINATION failed"
"""


def aws_variables(upload: Upload) -> dict[str, str]:
    """The AWS CLI's variables, for the options that are set."""
    variables = {
        "AWS_ACCESS_KEY_ID": upload["access_key"],
        "AWS_SECRET_ACCESS_KEY": upload["secret_key"],
        "AWS_ENDPOINT_URL": upload["endpoint"],
        "AWS_DEFAULT_REGION": upload["region"],
    }
    return {name: value for name, value in variables.items() if value}


def add_uploader(template: KubeObject, upload: Upload, restarts: int) -> None:
    """The template's first container is the trainer, and must have OUTPUT_VOLUME mounted.

    `restarts` is how often it may fail and still be started again.
    """
    if not upload["destination"].startswith("s3://"):
        message = f"The upload's destination is {upload['destination']}."
        raise FleetError("bad_option", message, "Give an s3:// URL.")

    spec = template["spec"]
    trainer = spec["containers"][0]
    signals = {"name": "signals", "mountPath": _SIGNALS}
    # In memory, or node_maintenance would take it for data that an eviction loses.
    spec["volumes"].append({"name": "signals", "emptyDir": {"medium": "Memory"}})
    trainer["volumeMounts"].append(signals)
    trainer["command"] = [*_shell(_REPORT), "trainer", *trainer["command"]]

    output = next(mount for mount in trainer["volumeMounts"] if mount["name"] == OUTPUT_VOLUME)
    # An image may take its programs or certificates from the host's folders.
    host_mounts = [mount for mount in trainer["volumeMounts"] if mount["name"].startswith("host-")]
    common = {
        "image": upload["image"],
        "resources": {"requests": dict(_REQUESTS)},
        "volumeMounts": [output, signals, *host_mounts],
    }
    folder = {"name": "OUTPUT", "value": literal(output["mountPath"])}

    set_aside = {"name": "set-aside", "command": _shell(_SET_ASIDE), "env": [folder], **common}
    spec["initContainers"] = [set_aside]

    env = [folder, *_uploader_env(upload, restarts)]
    uploader: KubeObject = {"name": "uploader", "command": _shell(_UPLOAD), "env": env, **common}
    if upload["secret"]:
        uploader["envFrom"] = [{"secretRef": {"name": upload["secret"]}}]
    spec["containers"].append(uploader)


def _shell(script: str) -> list[str]:
    return ["sh", "-c", literal(script)]


def _uploader_env(upload: Upload, restarts: int) -> list[KubeObject]:
    destination = literal(upload["destination"].rstrip("/"))
    silence = _SILENCE_WITH_RESTARTS if restarts else _SILENCE
    env: list[KubeObject] = [
        {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "DESTINATION", "value": destination.replace("{pod}", "$(POD_NAME)")},
        {"name": "RESTARTS", "value": str(restarts)},
        {"name": "SILENCE", "value": str(silence)},
        {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
    ]
    if not upload["access_key"]:  # with keys, all of these are in the Secret
        for name, value in aws_variables(upload).items():
            env.append({"name": name, "value": literal(value)})
    return env
