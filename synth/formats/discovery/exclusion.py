"""Match the paths of a dataset against the patterns of `--exclude`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from synth.core.errors import UsageError


class Exclusion:
    """Holds patterns in .gitignore syntax, and records which of them have matched a path."""

    def __init__(self, patterns: str | Sequence[str] = ()) -> None:
        """Store one pattern, or a sequence of patterns."""
        self.patterns = [patterns] if isinstance(patterns, str) else list(map(os.fspath, patterns))
        self.dataset_name = ""  # of the dataset being read; it prefixes the paths of merged datasets
        self._matched_patterns: set[str] = set()

    def build_predicate(self, root: Path) -> Callable[[str], bool] | None:
        """Return a function that says whether a path relative to `root` is excluded; None if nothing is.

        A pattern may also start with `dataset_name`, or be absolute or relative to the working
        directory. A directory's path must end in a slash.
        """
        if not self.patterns:
            return None
        # Imported here, because it takes longer to load than all of the label readers.
        from pathspec import GitIgnoreSpec

        matchers = []
        for pattern in self.patterns:
            text = pattern.replace(os.sep, "/")
            parent, basename = os.path.split(os.path.expanduser(text).rstrip("/"))
            absolute_text = Path(os.path.realpath(parent), basename).as_posix()
            prefixes = [
                (text, "."),
                (text, self.dataset_name),
                (text, root.name),
                (absolute_text, root.as_posix()),
            ]
            variants = [
                path.removeprefix(prefix)
                for path, prefix in prefixes
                if prefix and path.startswith(f"{prefix}/")
            ]
            try:
                spec = GitIgnoreSpec.from_lines([text, *variants])
            except ValueError as error:
                raise UsageError(f"--exclude {pattern!r} is not a valid pattern: {error}") from error
            # A path also matches literally, even if it contains `[` or starts with `#`.
            literal_prefixes = tuple(f"{path.strip('/')}/" for path in (text, *variants))
            matchers.append((pattern, spec, literal_prefixes))

        def is_excluded(path: str) -> bool:
            """Return whether any pattern matches `path` or one of its ancestors."""
            matches = [
                pattern
                for pattern, spec, literal_prefixes in matchers
                if spec.match_file(path) or f"{path}/".startswith(literal_prefixes)
            ]
            self._matched_patterns.update(matches)
            return bool(matches)

        return is_excluded

    def require_matches(self) -> None:
        """Raise `UsageError` for a pattern that matched no path, since a typo would keep the files in."""
        for pattern in self.patterns:
            if pattern not in self._matched_patterns:
                raise UsageError(f"--exclude {pattern!r} matches no file or directory of the dataset")
