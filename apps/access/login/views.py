from functools import cached_property
from typing import Any, cast

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.views import LoginView
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.generic import FormView

from apps.access.login import browsers, passwords, proxy, throttle
from apps.access.login.forms import ChangePasswordForm, LoginForm, NewPasswordForm, ResetForm
from apps.access.models import User
from apps.core.actor import Role
from apps.core.errors import Conflict, Refusal
from apps.core.pages.base import Page
from apps.core.pages.editing import show_on


class _GuardedForm(FormView):
    """Shows on the form what the throttle or an action refuses."""

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        form = self.get_form()
        try:
            return self.form_valid(form) if form.is_valid() else self.form_invalid(form)
        except (ValidationError, Refusal) as error:
            show_on(form, error)
            response = self.form_invalid(form)
            if isinstance(error, throttle.Throttled):
                response.status_code, response["Retry-After"] = error.status, error.seconds
            return response


class Login(_GuardedForm, LoginView):
    template_name = "access/login.html"
    form_class = LoginForm

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(proxy_refusal=proxy.why_refused(self.request), **kwargs)

    def form_valid(self, form: Any) -> HttpResponse:
        return browsers.remember(self.request, super().form_valid(form), form.get_user())


class PasswordChange(Page, _GuardedForm):
    template_name = "form.html"
    form_class = ChangePasswordForm
    role = Role.TENANT
    title = "Change password"
    intro = "This logs you out everywhere else."

    def back_url(self) -> str:
        return reverse("overview")

    def get_form(self, form_class: Any = None) -> Any:
        if cast(User, self.request.user).source != User.Source.LOCAL:
            raise Conflict("You log in through a proxy, so Trimtab keeps no password for you.")
        return super().get_form(form_class)

    def form_valid(self, form: ChangePasswordForm) -> HttpResponse:
        user = cast(User, self.request.user)
        caller = browsers.caller_of(self.request, user.username)
        guess = throttle.count_guess(user.username, caller)
        if not user.check_password(form.cleaned_data["present"]):
            raise ValidationError({"present": "This is not your present password."})
        throttle.forgive(guess)
        password = form.cleaned_data["password"]
        passwords.set_own_password(user, password, action="user.change-password", address=caller.address)
        update_session_auth_hash(self.request, user)
        messages.success(self.request, "Your password is changed.")
        return browsers.remember(self.request, redirect(self.back_url()), user)


class PasswordReset(_GuardedForm):
    template_name = "access/reset.html"
    form_class = ResetForm

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not settings.EMAIL_HOST:
            return render(request, "access/reset_without_mail.html")
        return super().dispatch(request, *args, **kwargs)

    def form_valid(self, form: ResetForm) -> HttpResponse:
        passwords.ask_for_reset(form.cleaned_data["email"], browsers.address_of(self.request))
        messages.success(self.request, "If an account has that address, a link is on its way. It lasts an hour.")
        return redirect("login")


class PasswordSet(_GuardedForm):
    """Where a reset link leads."""

    template_name = "access/set_password.html"
    form_class = NewPasswordForm

    @cached_property
    def owner(self) -> User | None:
        return passwords.user_of_link(self.request.GET.get("user", ""), self.request.GET.get("token", ""))

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if self.owner is None:
            return render(request, self.template_name, status=403)
        return super().dispatch(request, *args, **kwargs)

    def form_valid(self, form: NewPasswordForm) -> HttpResponse:
        assert self.owner is not None
        password, address = form.cleaned_data["password"], browsers.address_of(self.request)
        passwords.set_own_password(self.owner, password, action="user.reset-password", address=address)
        messages.success(self.request, "Your password is set. Log in with it.")
        return browsers.remember(self.request, redirect("login"), self.owner)
