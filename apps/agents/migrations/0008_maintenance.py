from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agents", "0007_openstack_kind")]

    operations = [
        migrations.AddField(
            "host", "maintenance_since", models.DateTimeField(blank=True, db_index=True, editable=False, null=True)
        ),
        migrations.AddField("host", "maintenance_until", models.DateTimeField(blank=True, editable=False, null=True)),
        migrations.AddField("host", "maintenance_reason", models.TextField(blank=True, editable=False)),
        migrations.AddField("host", "maintenance_by", models.TextField(blank=True, editable=False)),
    ]
