{{- if include "gpu-scaler.admissionPolicy" . }}
{{- $account := include "gpu-scaler.name" . }}
{{- $name := printf "%s.%s" $account .Release.Namespace }}
{{- $metadata := dict "name" $name "labels" (include "gpu-scaler.labels" (list . "scaler" dict) | fromYaml) -}}
# RBAC can only allow a patch of the whole object. This confines the scaler's patches to its own annotations.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [pods], operations: [UPDATE]}
      - {apiGroups: [autoscaling], apiVersions: ["*"], resources: [horizontalpodautoscalers], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: scaler
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}'
  variables:
    - name: cost
      expression: "'controller.kubernetes.io/pod-deletion-cost'"
    - name: mark
      expression: "'gpu-scaler.dev/deletion-cost'"
    - name: own
      expression: "request.resource.resource == 'pods' ? [variables.cost, variables.mark] : ['gpu-scaler/healed-at']"
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
  validations:
    - message: gpu-scaler may change nothing but its own annotations
      reason: Forbidden
      expression: >-
        request.operation == 'UPDATE' && object.spec == oldObject.spec
        {{- range list "labels" "ownerReferences" "finalizers" "generateName" }}
        && object.metadata.?{{ . }} == oldObject.metadata.?{{ . }}
        {{- end }}
        && variables.after.all(key, key in variables.own || variables.before[?key] == variables.after[?key])
        && variables.before.all(key, key in variables.own || key in variables.after)
    - message: gpu-scaler may not change a deletion cost that someone else wrote
      reason: Forbidden
      expression: >-
        request.operation != 'UPDATE' || !(variables.cost in variables.before)
        || variables.before[?variables.mark].orValue('').startsWith(variables.before[variables.cost] + ' for ')
        || variables.before[?variables.cost] == variables.after[?variables.cost]
        && variables.before[?variables.mark] == variables.after[?variables.mark]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
