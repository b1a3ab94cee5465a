---
# Two halves, as site.yml prints its summary between them.
- name: Write
  ansible.builtin.import_tasks: write.yml

- name: Show
  ansible.builtin.import_tasks: show.yml
