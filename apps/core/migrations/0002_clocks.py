from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Clock",
            fields=[
                ("name", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("seconds", models.FloatField()),
            ],
        ),
    ]
