import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("access", "0003_attempts_by_uptime"),
    ]

    operations = [
        migrations.AddField(
            model_name="token",
            name="lapse",
            field=models.TextField(blank=True, editable=False, help_text="Why it lost rights along with its maker."),
        ),
        migrations.AddField(
            model_name="token",
            name="owner",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="token",
            name="parent",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="access.token",
            ),
        ),
        migrations.AddField(
            model_name="user",
            name="times_locked",
            field=models.PositiveIntegerField(default=0, editable=False),
        ),
    ]
