{{/* Names are fixed, not made from the release's, since a cluster has one fairgpu. */}}
{{- define "fairgpu.metadata" -}}
labels:
  app.kubernetes.io/name: fairgpu
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "fairgpu.namespaced" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "fairgpu.metadata" . }}
{{- end }}

{{- define "fairgpu.server" -}}
app.kubernetes.io/name: fairgpu
app.kubernetes.io/component: server
{{- end }}

{{- define "fairgpu.pod" -}}
# A link to the Service would set variables that begin with FAIRGPU_.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- end }}

{{- define "fairgpu.container" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a path, and the seconds for which it may fail. */}}
{{- define "fairgpu.probe" -}}
{httpGet: {path: {{ first . }}, port: https, scheme: HTTPS}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: {{ div (last .) 2 }}}
{{- end }}

{{/* RBAC rules that give these verbs on every kind of workload that is held by suspension. */}}
{{- define "fairgpu.suspendable" -}}
- apiGroups: [batch]
  resources: [jobs]
  verbs: [{{ . }}]
- apiGroups: [jobset.x-k8s.io]
  resources: [jobsets]
  verbs: [{{ . }}]
- apiGroups: [kubeflow.org]
  resources: [pytorchjobs]
  verbs: [{{ . }}]
- apiGroups: [ray.io]
  resources: [rayjobs, rayclusters]
  verbs: [{{ . }}]
{{- end }}
