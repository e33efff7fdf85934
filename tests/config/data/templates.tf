variable "largest" {
  default = 64
}

locals {
  team = { name = "batch" }
}

resource "castai_autoscaler" "this" {
  autoscaler_policies_json = <<-EOT
    {
      "enabled": true,
      "unschedulablePods": { "enabled": true },
      "clusterLimits": { "cpu": { "maxCores": ${var.largest * 10} } },
      "nodeDownscaler": { "emptyNodes": { "enabled": true } }
    }
  EOT
}

resource "castai_node_template" "batch" {
  name             = "${local.team.name}-spot"
  configuration_id = castai_node_configuration.default.id
  custom_labels    = { team = local.team.name, "example.com/tier" = "1.10" }

  custom_taints {
    key   = "dedicated"
    value = "batch"
  }
  custom_taints {
    key    = "preemptible"
    effect = "NoExecute"
  }

  constraints {
    spot               = true
    on_demand          = false
    use_spot_fallbacks = false
    max_cpu            = var.largest
    min_memory         = 8 * 1024
    max_memory         = 0
    is_gpu_only        = false
    instance_families {
      exclude = ["t3"]
    }
  }
}

resource "castai_node_template" "default" {
  name       = "default-by-castai"
  is_default = true
  constraints {
    use_spot_fallbacks = true
  }
}

resource "castai_node_template" "retired" {
  name       = "retired"
  is_enabled = false
}
