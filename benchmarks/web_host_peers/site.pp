# examples/web for one host. Puppet has no catalog of services, so nginx.conf is a copy of the rendered one.
$units = ['app@8001', 'app@8002']
$greeting = 'Hello'
$files = '/srv/peers'

package { ['python3', 'nginx']: ensure => installed }
group { 'app': ensure => present, system => true }
user { 'app': ensure => present, system => true, gid => 'app' }
file { '/opt/app': ensure => directory, mode => '0755' }
file { '/opt/app/server.py': source => "${files}/server.py", mode => '0644' }
file { '/etc/app.env': content => "GREETING=\"${greeting}\"\n", group => 'app', mode => '0640' }
file { '/etc/systemd/system/app@.service': source => "${files}/app@.service", mode => '0644' }
service { $units:
  ensure    => running,
  enable    => true,
  require   => [Package['python3'], User['app']],
  subscribe => File['/opt/app/server.py', '/etc/app.env', '/etc/systemd/system/app@.service'],
}
file { '/etc/nginx/nginx.conf':
  source       => "${files}/nginx.conf",
  mode         => '0644',
  validate_cmd => '/usr/sbin/nginx -t -c %',
  require      => Package['nginx'],
}
service { 'nginx':
  ensure    => running,
  enable    => true,
  restart   => 'systemctl reload nginx',
  subscribe => File['/etc/nginx/nginx.conf'],
}
