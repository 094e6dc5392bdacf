from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("alerts", "0006_paging")]

    operations = [
        migrations.AddField(
            "incident",
            "is_silenced",
            models.BooleanField(default=False, help_text="It was acknowledged there since all of it was quiet."),
        ),
        migrations.AddIndex("notice", models.Index(fields=["route", "channel", "group"], name="notices_of_a_group")),
    ]
