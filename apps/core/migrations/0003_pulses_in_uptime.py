from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0002_clocks"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="pulse",
            name="since",
        ),
        migrations.AddField(
            model_name="pulse",
            name="uptime",
            field=models.FloatField(
                help_text="That clock's reading. None for a pulse from before an outage.", null=True
            ),
        ),
    ]
