variable "oldest_consul" {
  description = "Takes the place of the constraint that Nomad adds, which Consul 1.7.3 does not meet."
  type        = list(string)
  default     = []
}

variable "python" {
  type = string
}

job "shop" {
  group "shop" {
    dynamic "constraint" {
      for_each = var.oldest_consul
      content {
        attribute = "${attr.consul.version}"
        operator  = "semver"
        value     = ">= ${constraint.value}"
      }
    }

    network {
      port "http" {}
    }

    update {
      min_healthy_time = "1s"
    }

    service {
      name = "shop"
      port = "http"
      tags = ["v1"]

      meta {
        team = "sales"
      }

      tagged_addresses {
        public = "192.0.2.7"
      }

      weights {
        passing = 5
        warning = 1
      }

      check {
        type                     = "http"
        path                     = "/page"
        interval                 = "1s"
        timeout                  = "5s"
        success_before_passing   = 2
        failures_before_critical = 2
      }
    }

    task "web" {
      driver = "raw_exec"

      config {
        command = var.python
        args    = ["-m", "http.server", "-b", "127.0.0.1", "-d", "local", "${NOMAD_PORT_http}"]
      }

      template {
        destination = "local/page"
        change_mode = "noop"
        data        = <<-TEXT
          {{ key "shop/greeting" }}
          {{ keyOrDefault "shop/absent" "default" }}
          {{ range ls "shop/prices" }}{{ .Key }}={{ .Value }}{{ end }}
          {{ range service "shop" }}{{ .Port }}{{ end }}
        TEXT
      }

      resources {
        cpu    = 10
        memory = 64
      }
    }
  }
}
