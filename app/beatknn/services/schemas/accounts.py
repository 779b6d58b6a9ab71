"""Accounts and tokens."""

from datetime import datetime

from pydantic import BaseModel, Field

from beatknn.services.schemas.common import Name, StrictRequest


class Usage(BaseModel):
    storage_mb: float
    queued_jobs: int
    queued_seconds: float
    submissions_per_day: int


class AccountView(BaseModel):
    name: str
    admin: bool
    used: Usage
    quota: Usage | None = Field(description="null for an administrator, who has none.")


class AccountChange(StrictRequest):
    admin: bool | None = None
    blocked: bool | None = Field(None, description="A blocked account's tokens and sessions stop working.")


class TokenRequest(StrictRequest):
    label: Name | None = None


class TokenView(BaseModel):
    id: str
    account: str
    label: str
    created_at: datetime


class NewToken(TokenView):
    token: str = Field(description="The secret. It is shown this once.")
