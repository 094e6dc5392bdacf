from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("services", "0004_approve_what_is_listed")]

    operations = [
        migrations.AddIndex("checkchange", models.Index(fields=["at"], name="check_changes_by_time")),
        migrations.AddIndex("checkchange", models.Index(fields=["host", "at"], name="check_changes_of_a_host")),
    ]
