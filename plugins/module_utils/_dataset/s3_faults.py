"""Reads what rclone says of a store. Its exit code is the same for all faults, so words tell."""

from __future__ import annotations

import re

from .._common.findings import FleetError

_MOST_QUOTED = 400  # characters of a complaint

_DISK_FULL = re.compile("no space left|remaining disk space|quota exceeded")
# The words of AWS's two SDKs for Go, when no source of keys has any. rclone 1.68 changed SDKs.
_NO_CREDENTIALS = re.compile("no EC2 IMDS role found|NoCredentialProviders")
_WRONG_REGION = re.compile(
    "PermanentRedirect|AuthorizationHeaderMalformed|IllegalLocationConstraint|InvalidRegion"
    "|BucketRegionError|StatusCode: 301|Failed to update region"
)
_REFUSAL = re.compile(r"HTTP/\S+ [34]\d\d")
_REGION = re.compile(r"(?:^x-amz-bucket-region: *|<Region>)([\w-]+)", re.IGNORECASE | re.MULTILINE)

# The first whose words are in the complaint counts.
_FIXES = {
    "DomainForbidden|PathStyle|(?i:virtual.host)": "Set s3.addressing_style to virtual.",
    "InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|InvalidToken": (
        "Check the keys, and that they are for this endpoint and region."
    ),
    "AccessDenied|StatusCode: 403|Forbidden: Forbidden": (
        "Let these keys list the bucket and get its objects. "
        "If it is a Requester Pays bucket, set s3.requester_pays to true."
    ),
    "failed to refresh cached credentials|ProcessProvider": (
        "Mend the source of this host's own AWS keys, or give s3.access_key and s3.secret_key."
    ),
    'bad encoding "Raw"': "Some keys need rclone 1.68 or later. Upgrade it on the hosts.",
    "directory not found|NoSuchBucket": "Check the bucket's name in src, and s3.endpoint.",
}
_GENERAL_FIX = (
    "Check src, the s3 endpoint and its keys, and that this host reaches the endpoint. "
    "A new run resumes."
)


def lacks_credentials(complaint: str) -> bool:
    return _NO_CREDENTIALS.search(complaint) is not None


def region_in(response: str) -> str | None:
    """The bucket's region, if this dump of an HTTP response is a refusal that tells it."""
    if not _REFUSAL.match(response):
        return None
    told = _REGION.search(response)
    return told[1] if told else None


def no_credentials(url: str) -> FleetError:
    return FleetError(
        "s3_no_credentials",
        f"There are no keys for {url}: s3 has none, and the host has none in its environment, "
        "in ~/.aws or from an instance role.",
        "Give s3.access_key and s3.secret_key, or give the hosts a role. "
        "For a public bucket, set s3.anonymous to true.",
    )


def failure(url: str, complaint: str, region_told: str | None) -> FleetError:
    said = " ".join(complaint.split())[-_MOST_QUOTED:]
    if _DISK_FULL.search(said):
        message = f"The disk filled up during the transfer: {said}"
        return FleetError("no_space", message, "Free some, and run again.")
    if lacks_credentials(complaint):
        return no_credentials(url)
    if _WRONG_REGION.search(complaint):
        return _wrong_region(url, said, region_told)

    message = f"rclone could not read {url}: {said}"
    for words, fix in _FIXES.items():
        if re.search(words, complaint):
            return FleetError("origin_failed", message, fix)
    return FleetError("origin_failed", message, _GENERAL_FIX)


def _wrong_region(url: str, said: str, region_told: str | None) -> FleetError:
    if region_told:
        message = f"{url} is in the region {region_told}, which this endpoint does not serve."
        fix = f"Set s3.endpoint to that of {region_told}. For AWS, leave it out."
    else:
        message = f"{url} is in another region, and the store does not say which: {said}"
        fix = "Set s3.region to the bucket's region, and s3.endpoint to match."
    return FleetError("s3_wrong_region", message, fix)
