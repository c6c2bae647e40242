"""The `synth validate` command."""

from dataclasses import replace
from typing import Unpack

from synth.checks.classes import report_missing_classes
from synth.checks.leaks import SPLIT_OVERLAP_KINDS
from synth.checks.outliers import report_outliers
from synth.checks.thumbnails import decode_all_images
from synth.core.findings import Finding
from synth.core.options import DatasetLike, ReadOptions
from synth.core.progress import Progress, ignore_progress
from synth.datasets import loading
from synth.output.checksums import find_changed_files
from synth.results.validate import ValidateResult


def validate(
    dataset: DatasetLike = ".", *, progress: Progress = ignore_progress, **options: Unpack[ReadOptions]
) -> ValidateResult:
    """Check labels, images, class names and leaks between splits, decoding every image. Writes nothing.

    Defects are returned as findings, and `.failed` says whether any is an error. `DataError` is raised only
    when nothing can be read.
    """
    source = loading.read_and_repair(dataset, options)
    thumbnails, decoding_findings = decode_all_images(source, progress)
    source = loading.assign_groups(source.with_findings(decoding_findings), thumbnails)
    if options.get("skip_invalid"):
        source = loading.drop_invalid_images(source)
    findings = [*source.findings, *report_missing_classes(source), *report_outliers(source)]
    findings.sort(key=lambda finding: (finding.file, finding.line))
    has_leaks = any(finding.kind in SPLIT_OVERLAP_KINDS for finding in findings)
    # Leaks in an unmodified synth output were already in its source dataset.
    if has_leaks and find_changed_files(source.root) == []:
        findings = [_mark_leak_as_inherited(finding) for finding in findings]
    return ValidateResult(
        dataset=source.location,
        source_format=source.source_format,
        images=len(source.images),
        objects=int(source.get_counted_mask().sum()),
        classes=len(source.names),
        findings=[finding for finding in findings if _is_defect(finding)],
        notes=[finding for finding in findings if not _is_defect(finding)],
    )


def _mark_leak_as_inherited(finding: Finding) -> Finding:
    """Return a note about a leak between splits with the kind "inherited"; any other finding unchanged."""
    if finding.severity == "note" and finding.kind in SPLIT_OVERLAP_KINDS:
        return replace(finding, kind="inherited", action="as in the dataset that this output was made from")
    return finding


def _is_defect(finding: Finding) -> bool:
    """Return whether `finding` is an error, a repair, a leak or a damaged image, rather than information."""
    return finding.severity != "note" or finding.kind in (*SPLIT_OVERLAP_KINDS, "image-damaged")
