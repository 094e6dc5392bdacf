from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("alerts", "0004_sealed_fields")]

    operations = [migrations.RemoveField(model_name="planner", name="finished_at")]
