from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("consul", "0002_listening_time"),
    ]

    operations = [
        migrations.AddField(
            model_name="node",
            name="endings",
            field=models.JSONField(
                default=dict, editable=False, help_text="Of the last checks to stop failing: excuses."
            ),
        ),
        migrations.AddField(
            model_name="push",
            name="endings",
            field=models.JSONField(
                default=dict, editable=False, help_text="Of the last checks to stop failing: excuses."
            ),
        ),
    ]
