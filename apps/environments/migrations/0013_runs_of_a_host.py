from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("environments", "0012_drift")]

    operations = [
        migrations.AddIndex(
            "run", models.Index(fields=["host", "finished_at", "state"], name="runs_of_a_host_by_time")
        ),
    ]
