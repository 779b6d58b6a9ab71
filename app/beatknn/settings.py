"""Configuration. Each field is the environment variable BEATKNN_<NAME>; docs/operations.md lists them."""

import ipaddress
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from beatknn.errors import InputError

MEGABYTE = 2**20


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BEATKNN_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    api_processes: int = Field(1, ge=1)
    data_dir: Path = Path("beatknn-data")
    database_url: str | None = Field(None, repr=False)
    database_connections: int = Field(10, ge=1)
    broker_url: str | None = Field(None, repr=False)
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["info", "warning"] = "info"

    auth: Literal["open", "token"] | None = None
    signup: bool = True
    allowed_hosts: str = ""
    trusted_proxies: str = "127.0.0.1"

    lease_seconds: float = Field(30, ge=0.5)
    worker_memory_mb: int = Field(0, ge=0)
    max_job_seconds: float = Field(4 * 3600, gt=0)
    max_job_mb: float = Field(8192, gt=0)
    max_predict_seconds: float = Field(60, gt=0)
    reference_seconds: float = Field(300, ge=0)
    reference_methods: str = ""
    learning_curve_seconds: float = Field(300, ge=0)

    max_upload_mb: float = Field(256, gt=0)
    max_reply_mb: float = Field(256, gt=0)
    max_rows: int = Field(2_000_000, gt=0)
    max_columns: int = Field(10_000, gt=0)
    max_cells: int = Field(50_000_000, gt=0)

    quota_storage_mb: float = Field(2048, gt=0)
    quota_queued_seconds: float = Field(8 * 3600, gt=0)
    quota_queued_jobs: int = Field(100, gt=0)
    quota_submissions_per_day: int = Field(500, gt=0)
    reads_per_minute: int = Field(6000, gt=0)
    writes_per_minute: int = Field(300, gt=0)
    logins_per_minute: int = Field(10, gt=0)

    @property
    def is_open(self) -> bool:
        return is_loopback(self.host) if self.auth is None else self.auth == "open"

    def runs_reference(self, name: str) -> bool:
        chosen = {each.strip().casefold() for each in self.reference_methods.split(",")} - {""}
        return self.reference_seconds > 0 and (not chosen or name.casefold() in chosen)

    @property
    def max_upload_bytes(self) -> int:
        return int(self.max_upload_mb * MEGABYTE)

    @property
    def resolved_database_url(self) -> str:
        return self.database_url or f"sqlite:///{self.data_dir.resolve() / 'beatknn.sqlite3'}"


def load_settings(**flags: Any) -> Settings:
    """The environment's settings, with the flags that were given in their place."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        faults = (f"BEATKNN_{str(fault['loc'][0]).upper()}: {fault['msg']}." for fault in error.errors())
        raise InputError(" ".join(faults)) from None


def worker_broker_url(settings: Settings) -> str:
    if not (settings.database_url and settings.broker_url):
        raise InputError(
            "A worker needs BEATKNN_DATABASE_URL and BEATKNN_BROKER_URL. Without them, `serve` runs its own."
        )
    return settings.broker_url
