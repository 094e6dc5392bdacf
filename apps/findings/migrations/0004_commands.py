from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("findings", "0003_uptime_and_endings")]

    operations = [
        migrations.AddField(
            model_name="finding",
            name="commands",
            field=models.JSONField(blank=True, default=list, help_text="The parts of the remedy that are commands."),
        ),
    ]
