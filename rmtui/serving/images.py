"""A request's images: those that it carries, and the files under `--image-root`."""

import hashlib
import io
import os
from pathlib import Path

from rmtui.data.files.limits import MAX_PIXELS
from rmtui.data.files.record import describe
from rmtui.data.image_files import ImageFiles
from rmtui.data.images import pixel_count
from rmtui.errors import InputError
from rmtui.items import Image, hash_of_file
from rmtui.serving.limits import MAX_IMAGES, RefusalError, check_size


class RequestImages(ImageFiles):
    """What a request carries stays in `carried`, to lie in `folder` only while it is scored."""

    def __init__(self, folder: Path, root: Path | None) -> None:
        super().__init__(folder, root)
        self.carried: dict[Path, bytes] = {}
        self.refusal: RefusalError | None = None
        """Kept here, because the reader takes any error for a row that cannot be read."""
        self._root, self._pixels = root and root.resolve(), dict[str, int]()
        self._as_given = os.path.abspath(root or "")

    def has(self, folder: Path, name: str) -> bool:
        """Any name may be a file's, so that no answer tells which files there are."""
        return True

    def _file(self, folder: Path, name: str) -> Image:
        if (folder, name) not in self._by_name:
            path = self._under_root(name)
            if not (image := Image(str(path), hash_of_file(str(path)))).hash:
                raise InputError(f"--image-root holds no file {describe(name)} that can be read.")
            self._by_name[folder, name] = self._counted(image, path)
        return self._by_name[folder, name]

    def _under_root(self, name: str) -> Path:
        fix = "Send the image as base64, or start the server with --image-root DIR."
        if self._root and "\0" not in name:
            # By its spelling first, so that nothing outside is touched: on Windows, a path can
            # name another machine.
            spelt = Path(os.path.abspath(self._root / name))
            inside = spelt.is_relative_to(self._root) or spelt.is_relative_to(self._as_given)
            if inside and (path := Path(os.path.realpath(spelt))).is_relative_to(self._root):
                return path
            fix = "This one leads out of it."
        self.refusal = RefusalError(403, f"A path is read only under --image-root. {fix}")
        raise self.refusal

    def _embedded(self, content: bytes) -> Image:
        digest = hashlib.sha256(content).hexdigest()
        self.carried[self._folder / digest] = content
        return self._counted(Image(str(self._folder / digest), digest), io.BytesIO(content))

    def _counted(self, image: Image, source: Path | io.BytesIO) -> Image:
        """From the header alone. A few kilobytes can unpack to gigabytes."""
        self._pixels[image.key] = pixel_count(source)
        try:
            check_size(len(self._pixels), MAX_IMAGES, "images")
            check_size(sum(self._pixels.values()), MAX_PIXELS, "pixels in all its images")
        except RefusalError as error:
            self.refusal = error
            raise
        return image
