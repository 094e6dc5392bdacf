from typing import Any

from django import forms
from django.contrib.auth.forms import AuthenticationForm

from apps.access.login import throttle
from apps.access.login.browsers import caller_of
from apps.access.models import LONGEST_PASSWORD, User


def _password(label: str, autocomplete: str, help_text: str = "") -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": autocomplete})
    return forms.CharField(label=label, strip=False, max_length=LONGEST_PASSWORD, widget=widget, help_text=help_text)


class LoginForm(AuthenticationForm):
    password = _password("Password", "current-password")

    def clean(self) -> dict[str, Any]:
        if self.errors or self.request is None:
            return self.cleaned_data
        username = self.cleaned_data["username"]
        guess = throttle.count_guess(username, caller_of(self.request, username))
        values = super().clean()
        throttle.forgive(guess)
        return values

    def confirm_login_allowed(self, user: Any) -> None:
        if user.source != User.Source.LOCAL:  # `manage changepassword` gives anyone a password
            raise self.get_invalid_login_error()
        super().confirm_login_allowed(user)


class NewPasswordForm(forms.Form):
    password = _password("New password", "new-password", "At least 10 characters.")
    again = _password("New password again", "new-password")

    def clean(self) -> None:
        if not self.errors and self.cleaned_data["password"] != self.cleaned_data["again"]:
            self.add_error("again", "The two differ.")


class ChangePasswordForm(NewPasswordForm):
    present = _password("Present password", "current-password")
    field_order = ["present"]


class ResetForm(forms.Form):
    email = forms.EmailField(max_length=254, widget=forms.EmailInput({"autocomplete": "email", "autofocus": True}))
