from django.db import models


class Indexed(models.Model):
    create_index = models.BigIntegerField()
    modify_index = models.BigIntegerField()

    class Meta:
        abstract = True
