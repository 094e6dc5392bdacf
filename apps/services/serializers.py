"""The parts of a service that read the same on a host and on an external node."""

from rest_framework import serializers


class TaggedAddressSerializer(serializers.Serializer):
    address = serializers.CharField()
    port = serializers.IntegerField()


class NamedPortSerializer(serializers.Serializer):
    name = serializers.CharField()
    port = serializers.IntegerField()
    default = serializers.BooleanField()
