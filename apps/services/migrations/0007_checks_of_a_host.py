from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("services", "0006_external_nodes"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="catalogcheck",
            index=models.Index(
                condition=models.Q(("service", None)), fields=["node", "service"], name="checks_of_a_host"
            ),
        ),
    ]
