from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("core", "0005_sealed_fields")]

    operations = [migrations.AddIndex("auditentry", models.Index(fields=["host", "at"], name="audit_of_a_host"))]
