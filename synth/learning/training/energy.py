"""Energy and CO₂ through CodeCarbon, offline, when it is installed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

_CPU_METERS = ("intel_rapl", "intel_power_gadget", "windows_emi")


@contextmanager
def track_energy(concurrent_jobs: int, uses_gpu: bool) -> Iterator[dict[str, Any]]:
    """Yield a dict that receives kWh and kg of CO₂ on exit, unless CodeCarbon is missing or read nothing."""
    reading: dict[str, Any] = {}
    if not find_spec("codecarbon"):
        yield reading
        return
    from codecarbon import OfflineEmissionsTracker

    tracker = OfflineEmissionsTracker(
        country_iso_code=os.environ.get("CODECARBON_COUNTRY_ISO_CODE"),
        output_methods=[],
        allow_multiple_runs=True,
        log_level="error",
    )
    tracker.start()
    try:
        yield reading
    finally:
        tracker.stop()
    if data := getattr(tracker, "final_emissions_data", None):
        has_meter = any(getattr(component, "_mode", None) in _CPU_METERS for component in tracker._hardware)
        measured = concurrent_jobs == 1 and has_meter and (data.gpu_energy > 0 or not uses_gpu)
        # Meters cover the whole machine, so runs side by side get an equal fraction each.
        reading.update(
            kwh=data.energy_consumed / concurrent_jobs,
            co2_kg=data.emissions / concurrent_jobs,
            source="measured" if measured else "estimated",
        )
