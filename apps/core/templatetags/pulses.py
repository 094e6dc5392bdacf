from django import template

from apps.core import pulses

register = template.Library()
register.simple_tag(pulses.unserved_queues)
register.simple_tag(pulses.stuck_jobs)
