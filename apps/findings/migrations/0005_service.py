from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("findings", "0004_commands")]

    operations = [
        migrations.AddField(
            model_name="finding",
            name="service",
            field=models.TextField(blank=True, help_text="The name of the service that it is about, in lower case."),
        ),
    ]
