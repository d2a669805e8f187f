"""The libraries' usage reports are on by default, and read these switches when imported."""

import os
import sys


def switch_off() -> None:
    os.environ.update(
        DO_NOT_TRACK="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        ORT_DISABLE_TELEMETRY="1",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    )
    # OpenVINO has no switch, and reports on import. Where this package cannot be imported, it
    # uses a stub that sends nothing.
    sys.modules.setdefault("openvino_telemetry", None)  # pyright: ignore[reportArgumentType]
