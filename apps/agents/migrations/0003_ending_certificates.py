from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0002_listening_time"),
    ]

    operations = [
        migrations.CreateModel(
            name="EndingCertificate",
            fields=[
                ("fingerprint", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("name", models.TextField()),
                ("ends_at", models.DateTimeField()),
                ("remedy", models.TextField()),
                ("heard", models.FloatField(default=0)),
            ],
        ),
    ]
