from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("services", "0002_time_withdrawals_and_impairments")]
    operations = [
        migrations.AddField(
            "service",
            "last_allowed",
            models.JSONField(
                editable=False,
                help_text="The definition that stays listed, while the reported one lacks the right.",
                null=True,
            ),
        ),
        migrations.AddField(
            "ruling",
            "definitions",
            models.JSONField(default=list, editable=False, help_text="Digests of those that were approved."),
        ),
        migrations.AddField(
            "ruling",
            "tokenless_files",
            models.BooleanField(
                default=False, editable=False, help_text="A file with no token was approved, so such files may change."
            ),
        ),
    ]
