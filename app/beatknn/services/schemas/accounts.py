"""Accounts and tokens."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from beatknn.services.schemas import Name, Paging, StrictRequest

Secret = Annotated[str, StringConstraints(max_length=2000)]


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
    has_password: bool
    recovery_code_made_at: datetime | None


class AccountSummary(BaseModel):
    name: str
    admin: bool
    blocked: bool
    has_password: bool
    created_at: datetime
    datasets: int
    submissions: int


class AccountQuery(Paging):
    q: Name | None = Field(None, description="A part of the name.")


class AccountRequest(StrictRequest):
    name: Name
    admin: bool = False


class Confirmation(StrictRequest):
    password: Secret = Field("", description="Your present password, if you have one.")


class PasswordChange(Confirmation):
    new_password: Secret
    keep_tokens: bool = Field(False, description="Keep your API tokens. Do not, if someone else may have got in.")


class Recovery(StrictRequest):
    name: Name
    code: Secret = Field(description="Your recovery code, or the code of an administrator's link.")
    new_password: Secret


class RecoveryCode(BaseModel):
    recovery_code: str = Field(description="It replaces the last one, and is shown this once.")


class PasswordLink(BaseModel):
    name: str
    code: str = Field(description="It sets the account's password once. It is shown this once.")
    expires_at: datetime


class AccountChange(StrictRequest):
    admin: bool | None = None
    blocked: bool | None = Field(None, description="A block ends the account's tokens and sessions for good.")


class TokenRequest(StrictRequest):
    label: Name | None = None


class TokenView(BaseModel):
    id: str
    account: str
    label: str
    prefix: str | None = Field(description="How its secret begins. null for an old token until its next use.")
    created_at: datetime
    last_used_at: datetime | None = Field(description="To the minute. null if no use is on record.")


class NewToken(TokenView):
    token: str = Field(description="The secret. It is shown this once.")
