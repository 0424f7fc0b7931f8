# With `tuned`, the long tasks run side by side, and DKMS has gpurig's settings.
- name: A machine with the NVIDIA driver, CUDA, cuDNN and JAX
  hosts: all
  become: true
  vars:
    conda: /opt/rig/tools/bin/python /opt/rig/conda_prefix.py
    uv: /opt/rig/tools/bin/uv pip install
    limit: "{{ 1800 if tuned else 0 }}"
    packages: "{{ ['build-essential', 'dkms', 'linux-headers-' + kernel.stdout, 'curl', 'python3-venv'] + driver_packages }}"
  environment:
    SSL_CERT_FILE: /etc/ssl/certs/ca-certificates.crt
    PIP_CERT: /etc/ssl/certs/ca-certificates.crt
    CONDA_MIRROR: ""
    CONDA_PINS: ""
  tasks:
    - name: Find the kernel that will boot
      ansible.builtin.shell: ls /boot | sed -n 's/^vmlinuz-//p' | sort -V | tail -n 1
      register: kernel
      changed_when: false

    - name: Set the MTU
      ansible.builtin.shell: ip link set "$(ip route show default | cut -d' ' -f5)" mtu {{ mtu }}

    - name: List the data disk
      ansible.builtin.lineinfile:
        path: /etc/fstab
        line: "{{ data_device }} /data ext4 defaults,discard,nofail 0 2"

    - name: Format and mount the data disk
      ansible.builtin.shell:
        cmd: |
          set -e
          blkid {{ data_device }} || mkfs.ext4 -q -m 0 {{ data_device }}
          mount --mkdir /data
          chown {{ login_user }}: /data
        creates: /data/lost+found

    - name: Enable the driver's components
      ansible.builtin.replace:
        path: /etc/apt/sources.list
        regexp: " main$"
        replace: " main {{ components }}"

    - name: Make the folder
      ansible.builtin.file:
        path: /opt/rig
        state: directory

    - name: Copy the installer and the probes
      ansible.builtin.unarchive:
        src: "{{ files }}"
        dest: /opt/rig

    - name: Install the build tools, headers and driver
      ansible.builtin.apt:
        name: "{{ packages }}"
        install_recommends: false
        update_cache: true
        cache_valid_time: 3600
      when: not tuned

    - name: Install what the installers need
      ansible.builtin.shell: apt-get update && apt-get install --yes --no-install-recommends python3-venv
      when: tuned

    - name: Start on the build tools, headers and driver
      ansible.builtin.command: bash /opt/rig/lean-driver.sh {{ kernel.stdout }} {{ packages | join(' ') }}
      when: tuned
      async: 1800
      poll: 0
      register: driver

    - name: Install uv and rattler
      ansible.builtin.shell:
        cmd: python3 -m venv tools && tools/bin/pip install --no-cache-dir --disable-pip-version-check -r requirements.txt
        chdir: /opt/rig
        creates: tools/bin/uv

    - name: Install CUDA
      ansible.builtin.command:
        cmd: "{{ conda }} /opt/rig/cuda"
        creates: /opt/rig/cuda/bin/nvcc
      environment:
        CONDA: "{{ cuda_conda }}"
      async: "{{ limit }}"
      poll: 0
      register: cuda

    - name: Install cuDNN
      ansible.builtin.shell:
        cmd: |
          set -e
          {{ uv }} --python tools/bin/python --no-deps --target cudnn {{ cudnn_pypi | map('quote') | join(' ') }}
          ln -sr cudnn/nvidia/cudnn/lib/libcudnn.so.* cudnn/nvidia/cudnn/lib/libcudnn.so
        chdir: /opt/rig
        creates: cudnn/nvidia/cudnn/lib/libcudnn.so
      async: "{{ limit }}"
      poll: 0
      register: cudnn

    - name: Install JAX and its Python
      ansible.builtin.shell:
        cmd: "{{ conda }} /opt/rig/jax && {{ uv }} --python /opt/rig/jax/bin/python {{ jax_pypi | map('quote') | join(' ') }}"
        creates: /opt/rig/jax/lib/python3*/site-packages/jax
      environment:
        CONDA: "{{ jax_conda }}"
      async: "{{ limit }}"
      poll: 0
      register: jax

    # On the guest, since polling with async_status would take CPU time from the build.
    - name: Wait for them
      ansible.builtin.wait_for:
        path: "{{ item.results_file }}"
        search_regex: '"(rc|failed|changed)"'
        timeout: 1800
      loop: "{{ [cuda, cudnn, jax, driver] }}"
      when: tuned

    - name: Fail if one has failed
      ansible.builtin.async_status:
        jid: "{{ item.ansible_job_id }}"
      loop: "{{ [cuda, cudnn, jax, driver] }}"
      when: tuned

    - name: Hold the kernel and the driver
      ansible.builtin.command: apt-mark hold linux-image-cloud-amd64 {{ driver_packages | join(' ') }}

    - name: Put them in reach
      ansible.builtin.file:
        src: /opt/rig/env.sh
        dest: /etc/profile.d/rig.sh
        state: link

    - name: Verify
      ansible.builtin.command: bash /opt/rig/verify.sh {{ login_user }} {{ mtu }} {{ kernel.stdout if driver_packages else '' }}
      changed_when: false
