"""How an action says no. Bad values raise Django's ValidationError."""


class Refusal(Exception):
    status = 400


class Forbidden(Refusal):
    status = 403


class Conflict(Refusal):
    status = 409


class Stale(Refusal):
    status = 412
