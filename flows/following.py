"""`then`: the deployment that a flow starts once it has ended well."""

from typing import Any

from prefect import get_client
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound

from vocoderlib.errors import ConfigError

_MOST_NAMED = 10


def check_startable(then: str, parameters: dict[str, Any], origin: str) -> None:
    """Before any work."""
    with get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(then)
        except (ObjectNotFound, ValueError):
            found = client.read_deployments(limit=_MOST_NAMED)
            names = sorted(f"{client.read_flow(each.flow_id).name}/{each.name}" for each in found)
            choice = f", such as {', '.join(names)}" if names else ""
            raise ConfigError(
                f"In {origin}: `then` is '{then}', which is no deployment. Give flow/name{choice}."
            ) from None
    schema = deployment.parameter_openapi_schema or {}
    unknown = [name for name in parameters if name not in schema.get("properties", parameters)]
    lacking = [name for name in schema.get("required", ()) if name not in parameters | deployment.parameters]
    if unknown or lacking:
        fault = f"does not take {', '.join(unknown)}" if unknown else f"has no default for {', '.join(lacking)}"
        raise ConfigError(f"In {origin}: `then` is '{then}', which {fault}. Change its flow, or name another.")


def start(then: str, parameters: dict[str, Any]) -> None:
    run_deployment(then, parameters=parameters, timeout=0, as_subflow=False)
