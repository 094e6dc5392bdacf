from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("openstack", "0002_test_boots"),
    ]

    operations = [
        migrations.AddField(
            model_name="computehost",
            name="on_trial",
            field=models.BooleanField(default=False, help_text="It has failures, and a build is under way there."),
        ),
    ]
