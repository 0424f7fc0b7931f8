"""The sandbox's buckets, as folders on this computer."""

from gpurig.base import paths
from gpurig.sandbox import buckets


def bucket_folder(url, home=None):
    """The folder of gs://NAME/PREFIX or s3://NAME/PREFIX. It is created, so that a test can put files in first."""
    folder = buckets.folder_of(home or paths.home()) / url.partition("://")[2]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _whole(url, home):
    return buckets.folder_of(home or paths.home()) / url.partition("://")[2].partition("/")[0]


def deny(url, home=None):
    """Makes the server refuse the bucket to mounts that start from now on. `restore` undoes it."""
    bucket_folder(url, home)
    _whole(url, home).chmod(0)


def take_away(url, home=None):
    """Makes the bucket a missing one, also for a running mount. `restore` brings it back with its files."""
    bucket_folder(url, home)
    bucket = _whole(url, home)
    bucket.rename(bucket.with_name(f"{bucket.name}-away"))
    bucket.symlink_to("nowhere")


def restore(url, home=None):
    bucket = _whole(url, home)
    if bucket.is_symlink():
        bucket.unlink()
        bucket.with_name(f"{bucket.name}-away").rename(bucket)
    bucket.chmod(0o755)
