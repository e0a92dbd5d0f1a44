"""Deployments of the three flows for each config."""

import logging
import os
from pathlib import Path
from typing import Any

from vocoderlib.config.settings import Config
from vocoderlib.deployments.server import prefect_server
from vocoderlib.errors import ConfigError
from vocoderlib.launch.configure import load_config
from vocoderlib.tasks.opening import check_run

log = logging.getLogger(__name__)


def _description(of_flow: str, address: str | None) -> str:
    text = f"{of_flow} Every run reads the config file afresh. A change made in Custom run lasts one run."
    return f"{text}\n\n[The work folder's report](<{address}/report.html>)" if address else text


def serve_configs(paths: list[Path], port: int) -> None:
    configs: dict[str, tuple[Path, Config]] = {}
    for path in paths:
        check_run(config := load_config(path), path, prepares=True, trains=True, force=False)
        name = "".join(letter if letter not in "/%&><" else "-" for letter in config.workdir.name)
        if name in configs:
            raise ConfigError(f"{configs[name][0]} and {path} both have a work folder named '{name}'. Rename one.")
        configs[name] = path.absolute(), config
    with prefect_server(port, temporary=False) as server:
        from prefect import serve
        from prefect.settings import get_current_settings
        from prefect.types.entrypoint import EntrypointType

        from vocoderlib.deployments.schedules import follow_config
        from vocoderlib.flows import pipeline, prepare, train
        from vocoderlib.tasks.links import HOST_VARIABLE, address_of

        if server:
            os.environ[HOST_VARIABLE] = server.address
        deployments = []
        for name, (path, config) in configs.items():
            address = address_of(config)
            for flow in (prepare, train, pipeline):
                deployment: Any = flow.to_deployment(
                    name,
                    description=_description(str(flow.description), address),
                    parameters={"config": str(path)},  # and no more, or they would overrule the file
                    entrypoint_type=EntrypointType.MODULE_PATH,
                )
                deployment.model_fields_set.discard("schedules")  # or its empty list replaces those added in the UI
                if flow is pipeline:
                    follow_config(deployment.apply(), path, config.schedule)
                deployments.append(deployment)
        if server:
            print(f"Prefect's UI is at {server.address}\nIts password is {server.auth}", flush=True)
        else:
            print(f"Using the Prefect server at {get_current_settings().ui_url}", flush=True)
        log.info("Serving prepare, train and pipeline for %s. Ctrl-C stops.", ", ".join(configs))
        serve(*deployments, print_starting_message=False)
