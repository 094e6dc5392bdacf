from django.db import migrations, models

import apps.core.clocks


class Migration(migrations.Migration):
    dependencies = [
        ("access", "0002_built_ins"),
        ("core", "0002_clocks"),
    ]

    operations = [
        # Attempts that have lapsed would count again.
        migrations.RunSQL("DELETE FROM access_loginattempt", migrations.RunSQL.noop),
        migrations.RemoveField(model_name="loginattempt", name="at"),
        migrations.AddField(
            model_name="loginattempt",
            name="uptime",
            field=models.FloatField(db_index=True, default=apps.core.clocks.uptime, editable=False),
        ),
    ]
