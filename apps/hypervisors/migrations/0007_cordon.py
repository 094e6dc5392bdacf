from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("hypervisors", "0006_addresses")]

    operations = [migrations.RenameField("hypervisor", "maintenance", "cordon")]
